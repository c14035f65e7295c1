//! How much memory the kernel may keep shards in.

use std::fs::read_to_string;

/// The machine's memory, or the container's if that is less. Zero where it can't be told.
pub(crate) fn size() -> u64 {
    let number = |text: &str| text.split_whitespace().find_map(|word| word.parse::<u64>().ok());
    let machine = read_to_string("/proc/meminfo").ok().and_then(|text| number(&text));
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits =
        groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => Some((format!("/sys/fs/cgroup{path}"), "memory.max")),
            [_, "memory", path] => {
                Some((format!("/sys/fs/cgroup/memory{path}"), "memory.limit_in_bytes"))
            }
            _ => None,
        });
    let limits = limits.filter_map(|(folder, file)| {
        let folders = std::path::Path::new(&folder).ancestors();
        folders.filter_map(|it| number(&read_to_string(it.join(file)).ok()?)).min()
    });
    limits.fold(machine.unwrap_or(0) << 10, u64::min)
}
