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
    /// The number of ranks on each node.
    pub ranks_per_node: Option<u64>,
}

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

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
        resolve(arguments, process_group, &|name| {
            std::env::var(name).ok().filter(|text| !text.trim().is_empty())
        })
    }
}

fn resolve(
    arguments: WorldHint,
    group: WorldHint,
    lookup: Lookup<'_>,
) -> Result<(World, Vec<String>)> {
    if let WorldHint { rank: Some(rank), size: Some(size), ranks_per_node: Some(per_node) } =
        arguments
    {
        return Ok((World::new(rank, size, per_node)?, Vec::new()));
    }
    let torch = torch(lookup)?;
    let slurm = slurm(lookup)?;
    let mpi = open_mpi(lookup)?;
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
    let ranks_per_node = agreeing().find_map(|source| source.ranks_per_node).unwrap_or_else(|| {
        notices.extend((size > 1).then(|| {
            format!("nothing says how many of the {size} ranks share a node, so each counts as a node: set LOCAL_WORLD_SIZE, or pass `ranks_per_node`")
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
    if rank.is_none() && size.is_some() {
        let node = number(lookup, "NODE_RANK")?
            .or(number(lookup, "GROUP_RANK")?)
            .or((size == ranks_per_node).then_some(0));
        let first_on_node = node
            .and_then(|node| if node == 0 { Some(0) } else { node.checked_mul(ranks_per_node?) });
        rank = first_on_node
            .zip(number(lookup, "LOCAL_RANK")?)
            .map(|(first, local)| first.saturating_add(local));
    }
    Ok(WorldHint { rank, size, ranks_per_node })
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
    // Written like `8(x4)`, or `8(x3),4` where nodes differ, which leaves it unknown.
    let names = ["SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE"];
    let ranks_per_node = names.into_iter().find_map(lookup).and_then(|text| {
        let mut counts = text.split(',').map(|group| group.split('(').next()?.parse::<u64>().ok());
        let first = counts.next()??;
        (counts.all(|count| count == Some(first)) && size.is_multiple_of(first)).then_some(first)
    });
    Ok(WorldHint { rank: number(lookup, "SLURM_PROCID")?, size: Some(size), ranks_per_node })
}

fn open_mpi(lookup: Lookup<'_>) -> Result<WorldHint> {
    Ok(WorldHint {
        rank: number(lookup, "OMPI_COMM_WORLD_RANK")?,
        size: number(lookup, "OMPI_COMM_WORLD_SIZE")?,
        ranks_per_node: number(lookup, "OMPI_COMM_WORLD_LOCAL_SIZE")?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONE: WorldHint = WorldHint { rank: None, size: None, ranks_per_node: None };

    /// Rank, size, ranks per node and the number of notices.
    fn found(arguments: WorldHint, group: WorldHint, variables: &str) -> Result<[u64; 4]> {
        let lookup = |name: &str| {
            variables
                .split(' ')
                .find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        let (world, notices) = resolve(arguments, group, &lookup)?;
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
                [5, 6, 1, 1],
            ),
            (
                "SLURM_STEP_ID=0 SLURM_NTASKS=2 SLURM_PROCID=1 RANK=9 WORLD_SIZE=16 LOCAL_WORLD_SIZE=8",
                [9, 16, 8, 0],
            ),
            (
                "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2",
                [3, 4, 2, 0],
            ),
        ] {
            assert_eq!(found(NONE, NONE, variables).unwrap(), expected, "{variables}");
        }
    }

    #[test]
    fn arguments_come_first_and_then_the_process_group() {
        let torchrun = "RANK=5 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4";
        let hint = |rank, size| WorldHint { rank, size: Some(size), ranks_per_node: None };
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
