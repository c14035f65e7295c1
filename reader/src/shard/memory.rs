//! How much memory the kernel may keep shards in.

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// The machine's memory, or this process's control group's if that is less. Zero if unknown.
pub(crate) fn memory_size() -> u64 {
    let process = Pid::from_u32(std::process::id());
    let Ok(mut system) = System::new() else { return 0 };
    system.refresh_memory();
    let no_details = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, no_details);
    let limits = system.process(process).and_then(|process| process.cgroup_limits());
    limits.map_or(system.total_memory(), |limits| limits.total_memory)
}
