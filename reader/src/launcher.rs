//! Finding one's rank, from whatever started the job.

use crate::Result;
use crate::error::invalid;
use crate::order::World;

/// What one source says of the cluster.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct WorldHint {
    /// This process's rank.
    pub rank: Option<u64>,
    /// The number of ranks.
    pub size: Option<u64>,
    /// The number of ranks on this node.
    pub ranks_per_node: Option<u64>,
    /// The number of nodes.
    pub nodes: Option<u64>,
    /// Which of them this process is on.
    pub node: Option<u64>,
}

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|text| !text.trim().is_empty())
}

impl World {
    /// Finds this process's place from the variables of torchrun, Lightning, SLURM or Open MPI.
    pub fn detect() -> Result<Self> {
        let (world, notices) = Self::detect_with(WorldHint::default(), WorldHint::default())?;
        notices.iter().for_each(|notice| log::warn!("{notice}"));
        Ok(world)
    }

    /// Like [`Self::detect`], but the caller's `arguments` come first, and then what a live
    /// `process_group` says. Also gives what the user should be told.
    pub fn detect_with(
        arguments: WorldHint,
        process_group: WorldHint,
    ) -> Result<(Self, Vec<String>)> {
        resolve(arguments, process_group, &variable)
    }
}

/// Which node this process is on, if its launcher says.
pub fn node_rank() -> Result<Option<u64>> {
    Ok(innermost(&variable)?.node)
}

/// The launcher that started this very process, which may run under another.
fn innermost(lookup: Lookup<'_>) -> Result<WorldHint> {
    let launchers = [torch(lookup)?, open_mpi(lookup)?, slurm(lookup)?];
    Ok(launchers.into_iter().find(|launcher| launcher.ranks_per_node.is_some()).unwrap_or_default())
}

/// This rank's share of the cores that it may use. `ranks_on_node` counts where no launcher tells.
pub fn share_of_cores(ranks_on_node: u64) -> usize {
    let own = cpus_allowed("self");
    let of_parent = cpus_allowed(&std::os::unix::process::parent_id().to_string());
    (mds_store::cores() / ranks_sharing_cores(ranks_on_node, own, of_parent, &variable)).max(1)
}

/// A launcher that binds its ranks has divided its own CPUs among them already.
fn ranks_sharing_cores(
    ranks_on_node: u64,
    own: Option<u64>,
    of_parent: Option<u64>,
    lookup: Lookup<'_>,
) -> usize {
    let launcher = innermost(lookup).unwrap_or_default();
    let ranks = launcher.ranks_per_node.unwrap_or(ranks_on_node).max(1);
    let count = |name| number(lookup, name).ok().flatten();
    // Under `srun`, the parent is often a script that is bound to the same CPUs.
    let are_tasks = slurm(lookup).is_ok_and(|step| step.ranks_per_node == Some(ranks));
    let of_tasks = count("SLURM_CPUS_PER_TASK").map(|cpus| cpus.saturating_mul(ranks));
    let of_step = count("SLURM_CPUS_ON_NODE").or(of_tasks).filter(|_| are_tasks);
    match own.zip(of_step.max(of_parent)) {
        Some((own, all)) if own < all => ranks.saturating_mul(own).div_ceil(all).max(1) as usize,
        _ => ranks as usize,
    }
}

/// The CPUs in a process's affinity mask, on Linux.
fn cpus_allowed(process: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed:"))?;
    Some(mask.chars().filter_map(|c| c.to_digit(16)).map(|bits| u64::from(bits.count_ones())).sum())
}

fn resolve(
    arguments: WorldHint,
    group: WorldHint,
    lookup: Lookup<'_>,
) -> Result<(World, Vec<String>)> {
    if let WorldHint {
        rank: Some(rank), size: Some(size), ranks_per_node: Some(per_node), ..
    } = arguments
    {
        return Ok((World::new(rank, size, per_node)?, Vec::new()));
    }
    let torch = torch(lookup)?;
    let slurm = slurm(lookup)?;
    let mut mpi = open_mpi(lookup)?;
    // Open MPI 5 tells neither the nodes' number nor this one's, so nothing would show that they differ.
    if mpi.nodes.is_none() && mpi.ranks_per_node != mpi.size {
        mpi.ranks_per_node = None;
    }
    // `mpirun` inside an allocation runs under a SLURM step of its own, with a task for each node.
    let sources = [arguments, group, torch, mpi, slurm];
    let size = sources.iter().find_map(|source| source.size).unwrap_or(1);
    // A source that describes another world, such as the one task that runs torchrun, has no say.
    let agreeing = || {
        let is_own_world = arguments.size.is_some();
        let agrees =
            move |source: &&WorldHint| source.size.map_or(!is_own_world, |theirs| theirs == size);
        sources.iter().filter(agrees)
    };

    let mut notices = Vec::new();
    let rank = arguments.rank.or(agreeing().find_map(|source| source.rank)).or((size == 1).then_some(0)).ok_or_else(|| {
        invalid!("the job has {size} ranks, but nothing says which one this is: set RANK, start the process group first, or pass `rank`")
    })?;
    let ranks_per_node = match arguments.ranks_per_node {
        Some(given) => Some(given),
        None => common_ranks_per_node(&Vec::from_iter(agreeing().copied()), size)?,
    };
    let ranks_per_node = ranks_per_node.unwrap_or_else(|| {
        notices.extend((size > 1).then(|| {
            format!("nothing says how many of the {size} ranks share a node, so each counts as a node: pass `ranks_per_node`. Unless you pass `world_size`, you may set LOCAL_WORLD_SIZE instead")
        }));
        1
    });
    if arguments.size.is_none() {
        if group.size.is_some() && torch.size.is_some_and(|theirs| theirs != size) {
            notices.push(format!("WORLD_SIZE differs from the process group's {size} ranks, which are used: pass `rank` and `world_size` to choose"));
        }
        if size > 1 && [group, torch, mpi].iter().all(|source| source.size.is_none()) {
            notices.push(format!("the {size} tasks of this `srun` step share the data as ranks: if they are separate runs, pass `world_size=1`"));
        }
    }
    Ok((World::new(rank, size, ranks_per_node)?, notices))
}

/// The ranks per node for the order. All ranks must take the same number, or they would repeat each
/// other's samples. A node's own count is that only if all nodes have as many.
fn common_ranks_per_node(sources: &[WorldHint], size: u64) -> Result<Option<u64>> {
    let own = sources.iter().find_map(|source| Some((source, source.ranks_per_node?)));
    match (sources.iter().find_map(|source| source.nodes), own) {
        (Some(1), Some((_, ranks))) => Ok(Some(ranks)),
        (Some(nodes @ 1..), _) => {
            Ok(Some(if size.is_multiple_of(nodes) { size / nodes } else { 1 }))
        }
        (_, Some((source, ranks @ 1..))) => {
            // Ranks fill one node after the other, or are dealt to the nodes in turn. If nodes differ,
            // some rank finds itself elsewhere, and its error ends the job.
            let is_placed = |(rank, node)| node == rank / ranks || node == rank % (size / ranks);
            if size.is_multiple_of(ranks) && source.rank.zip(source.node).is_none_or(is_placed) {
                return Ok(Some(ranks));
            }
            Err(invalid!(
                "this node has {ranks} of the {size} ranks, and other nodes have other numbers, so ranks would repeat each other's samples: set GROUP_WORLD_SIZE to the number of nodes, or pass `ranks_per_node=1`, on every rank"
            ))
        }
        (_, own) => Ok(own.map(|(_, ranks)| ranks)),
    }
}

fn number(lookup: Lookup<'_>, name: &str) -> Result<Option<u64>> {
    match lookup(name) {
        // Launchers have long used -1 for "not distributed".
        Some(text) if text.trim() != "-1" => text
            .trim()
            .parse()
            .map(Some)
            .map_err(|_| invalid!("{name} must be a whole number, but is {text:?}")),
        _ => Ok(None),
    }
}

/// torchrun's variables. Lightning sets only some, and its own NODE_RANK.
fn torch(lookup: Lookup<'_>) -> Result<WorldHint> {
    let size = number(lookup, "WORLD_SIZE")?;
    let ranks_per_node = number(lookup, "LOCAL_WORLD_SIZE")?;
    let mut rank = number(lookup, "RANK")?;
    let node = number(lookup, "NODE_RANK")?.or(number(lookup, "GROUP_RANK")?);
    if rank.is_none() && size.is_some() {
        let node = node.or((size == ranks_per_node).then_some(0));
        let first_on_node = node
            .and_then(|node| if node == 0 { Some(0) } else { node.checked_mul(ranks_per_node?) });
        rank = first_on_node
            .zip(number(lookup, "LOCAL_RANK")?)
            .map(|(first, local)| first.saturating_add(local));
    }
    let nodes = number(lookup, "GROUP_WORLD_SIZE")?;
    // torchrun numbers the nodes itself, whatever the script that started it has set.
    let node = number(lookup, "GROUP_RANK")?.or(node);
    Ok(WorldHint { rank, size, ranks_per_node, nodes, node })
}

fn slurm(lookup: Lookup<'_>) -> Result<WorldHint> {
    // A batch script or an interactive shell has the allocation's task count, but is one process.
    // Only `srun` starts a step with an ordinary number.
    const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;
    let step = lookup("SLURM_STEP_ID")
        .or_else(|| lookup("SLURM_STEPID"))
        .and_then(|step| step.parse::<u32>().ok());
    let tasks_in_step = number(lookup, "SLURM_STEP_NUM_TASKS")?;
    if step.map_or(tasks_in_step.is_none(), |step| step >= FIRST_SPECIAL_STEP) {
        return Ok(WorldHint::default());
    }
    let Some(size) = tasks_in_step.or(number(lookup, "SLURM_NTASKS")?) else {
        return Ok(WorldHint::default());
    };
    let names = ["SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE"];
    let tasks = names.into_iter().find_map(lookup).and_then(|text| tasks_per_node(&text, size));
    let node = number(lookup, "SLURM_NODEID")?;
    Ok(WorldHint {
        rank: number(lookup, "SLURM_PROCID")?,
        size: Some(size),
        ranks_per_node: tasks.as_ref().and_then(|all| all.get(node.unwrap_or(0) as usize).copied()),
        nodes: tasks.map(|all| all.len() as u64),
        node,
    })
}

/// Each node's count in a list like `8(x3),4`, if that describes `size` tasks.
fn tasks_per_node(list: &str, size: u64) -> Option<Vec<u64>> {
    let mut all = Vec::new();
    for group in list.split(',') {
        let (tasks, nodes) = group.trim_end_matches(')').split_once("(x").unwrap_or((group, "1"));
        all.extend(std::iter::repeat_n(
            u64::from(tasks.parse::<u16>().ok()?),
            nodes.parse::<u16>().ok()?.into(),
        ));
    }
    // One count stands for all nodes.
    let first = *all.first().filter(|&&first| first > 0)?;
    if all.iter().all(|&tasks| tasks == first) {
        all = vec![first; u16::try_from(size / first).ok()?.into()];
    }
    (all.iter().sum::<u64>() == size).then_some(all)
}

fn open_mpi(lookup: Lookup<'_>) -> Result<WorldHint> {
    let size = number(lookup, "OMPI_COMM_WORLD_SIZE")?;
    let ranks_per_node = number(lookup, "OMPI_COMM_WORLD_LOCAL_SIZE")?;
    Ok(WorldHint {
        rank: number(lookup, "OMPI_COMM_WORLD_RANK")?,
        size,
        ranks_per_node,
        nodes: number(lookup, "OMPI_MCA_orte_num_nodes")?,
        node: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONE: WorldHint =
        WorldHint { rank: None, size: None, ranks_per_node: None, nodes: None, node: None };

    fn among(variables: &str) -> impl Fn(&str) -> Option<String> {
        move |name| {
            let value = |pair: &str| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned());
            variables.split(' ').find_map(value)
        }
    }

    /// Rank, size, ranks per node and the number of notices.
    fn found(arguments: WorldHint, group: WorldHint, variables: &str) -> Result<[u64; 4]> {
        let (world, notices) = resolve(arguments, group, &among(variables))?;
        Ok([world.rank(), world.size(), world.ranks_per_node(), notices.len() as u64])
    }

    #[test]
    fn each_launcher_is_understood() {
        for (variables, expected) in [
            ("", [0, 1, 1, 0]),
            ("RANK=-1 LOCAL_RANK=-1", [0, 1, 1, 0]),
            ("RANK=5 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4", [5, 8, 4, 0]),
            ("RANK=5 WORLD_SIZE=8", [5, 8, 1, 1]),
            ("LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=2", [1, 2, 1, 1]),
            ("LOCAL_RANK=1 NODE_RANK=1 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2", [3, 4, 2, 0]),
            ("SLURM_NTASKS=8 SLURM_PROCID=0", [0, 1, 1, 0]),
            ("SLURM_NTASKS=8 SLURM_PROCID=0 SLURM_STEP_ID=4294967290", [0, 1, 1, 0]),
            (
                "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=8 SLURM_PROCID=6 SLURM_STEP_TASKS_PER_NODE=4(x2)",
                [6, 8, 4, 1],
            ),
            (
                "SLURM_STEP_ID=0 SLURM_NTASKS=6 SLURM_PROCID=5 SLURM_STEP_TASKS_PER_NODE=2,4 WORLD_SIZE=6",
                [5, 6, 3, 0],
            ),
            (
                "SLURM_STEP_ID=0 SLURM_NTASKS=2 SLURM_PROCID=1 RANK=9 WORLD_SIZE=16 LOCAL_WORLD_SIZE=8",
                [9, 16, 8, 0],
            ),
            (
                "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2 OMPI_MCA_orte_num_nodes=2",
                [3, 4, 2, 0],
            ),
            (
                "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=4",
                [3, 4, 4, 0],
            ),
            (
                "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2",
                [3, 4, 1, 1],
            ),
            ("RANK=1 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 NODE_RANK=1", [1, 4, 2, 0]),
        ] {
            assert_eq!(found(NONE, NONE, variables).unwrap(), expected, "{variables}");
        }
    }

    #[test]
    fn arguments_come_first_and_then_the_process_group() {
        let torchrun = "RANK=5 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4";
        let hint = |rank, size| WorldHint { rank, size: Some(size), ..NONE };
        assert_eq!(found(hint(Some(1), 2), hint(Some(5), 8), torchrun).unwrap(), [1, 2, 1, 1]);
        assert_eq!(found(hint(None, 1), hint(Some(5), 8), torchrun).unwrap(), [0, 1, 1, 0]);
        assert_eq!(
            found(WorldHint { ranks_per_node: Some(2), ..NONE }, NONE, torchrun).unwrap(),
            [5, 8, 2, 0]
        );
        assert_eq!(
            found(NONE, hint(Some(3), 4), "LOCAL_RANK=1 NODE_RANK=1 WORLD_SIZE=4").unwrap(),
            [3, 4, 1, 1]
        );
    }

    /// Every way to put so many ranks on nodes.
    fn placements(size: u64) -> Vec<Vec<u64>> {
        let after =
            |last| placements(size - last).into_iter().map(move |rest| [rest, vec![last]].concat());
        if size == 0 { vec![Vec::new()] } else { (1..=size).flat_map(after).collect() }
    }

    #[test]
    fn all_ranks_agree_on_the_clusters_shape_or_one_refuses() {
        for counts in (1..=10).flat_map(placements) {
            let (size, nodes) = (counts.iter().sum::<u64>(), counts.len());
            let places = counts
                .iter()
                .enumerate()
                .flat_map(|(node, &own)| (0..own).map(move |_| (node, own)));
            let list = Vec::from_iter(counts.iter().map(u64::to_string)).join(",");
            let mut shapes = [const { Vec::new() }; 4];
            for (rank, (node, own)) in places.enumerate() {
                let torch = format!(
                    "RANK={rank} WORLD_SIZE={size} LOCAL_WORLD_SIZE={own} NODE_RANK={node}"
                );
                let launchers = [
                    format!("{torch} GROUP_WORLD_SIZE={nodes}"),
                    format!(
                        "SLURM_STEP_NUM_TASKS={size} SLURM_PROCID={rank} SLURM_NODEID={node} SLURM_STEP_TASKS_PER_NODE={list}"
                    ),
                    format!(
                        "OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_SIZE={size} OMPI_COMM_WORLD_LOCAL_SIZE={own} OMPI_MCA_orte_num_nodes={nodes}"
                    ),
                    torch,
                ];
                for (all, variables) in shapes.iter_mut().zip(launchers) {
                    all.push(found(NONE, NONE, &variables).ok().map(|place| place[2]));
                }
            }
            let is_even = counts.iter().all(|&own| own == counts[0]);
            let common = if is_even { Some(counts[0]) } else { shapes[0][0] };
            let [told @ .., untold] = shapes;
            assert!(told.iter().flatten().all(|&own| own.is_some() && own == common), "{counts:?}");
            assert_eq!(untold.contains(&None), !is_even, "{counts:?}");
        }
    }

    #[test]
    fn cores_are_divided_once() {
        let srun = "SLURM_STEP_NUM_TASKS=16 SLURM_STEP_TASKS_PER_NODE=8(x2) SLURM_CPUS_ON_NODE=96";
        let one_task = "SLURM_STEP_NUM_TASKS=1 SLURM_STEP_TASKS_PER_NODE=1 SLURM_CPUS_ON_NODE=96";
        let mpirun = "OMPI_COMM_WORLD_SIZE=16 OMPI_COMM_WORLD_LOCAL_SIZE=8";
        for (variables, own, of_parent, sharing) in [
            (srun, 12, 12, 1),
            (srun, 96, 96, 8),
            (&format!("{srun} LOCAL_WORLD_SIZE=8"), 12, 12, 1),
            (&format!("{one_task} LOCAL_WORLD_SIZE=8"), 48, 48, 8),
            (mpirun, 48, 96, 4),
            ("LOCAL_WORLD_SIZE=8", 12, 96, 1),
            ("", 96, 96, 2),
        ] {
            let found = ranks_sharing_cores(2, Some(own), Some(of_parent), &among(variables));
            assert_eq!(found, sharing, "{variables}");
        }
    }

    #[test]
    fn an_unknown_rank_is_never_taken_for_zero() {
        for variables in [
            "WORLD_SIZE=2",
            "WORLD_SIZE=4 LOCAL_RANK=1",
            "WORLD_SIZE=4 LOCAL_RANK=1 NODE_RANK=1",
            "WORLD_SIZE=4 SLURM_NTASKS=4 SLURM_PROCID=0",
            "RANK=1",
            "RANK=one WORLD_SIZE=2",
            "RANK=0 WORLD_SIZE=6 LOCAL_WORLD_SIZE=4",
        ] {
            assert!(found(NONE, NONE, variables).is_err(), "{variables}");
        }
    }
}
