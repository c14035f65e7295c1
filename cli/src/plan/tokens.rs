//! The part of a plan that reads samples: a packed job's tokens.

use mds_reader::{Loader, Measure, StreamEntry, TokenPlan};

use crate::job::{Job, Opened, functions_in};

pub fn plan(job: &Job, opened: &Opened, is_exact: bool) -> anyhow::Result<TokenPlan> {
    let loader = Loader::new(opened.dataset.clone(), job.order.clone(), opened.world)?;
    let functions = Vec::from_iter(functions_in(&job.file)).join(", ");
    let measure = if is_exact { Measure::All } else { Measure::Sample };
    let mut plan = loader.plan(&opened.options, measure).map_err(|cause| match &*functions {
        "" => anyhow::Error::from(cause),
        _ => anyhow::Error::from(cause).context(format!(
            "Python functions were passed over ({functions}). If the job can't do without them, use `dataset.plan` in Python"
        )),
    })?;
    if !functions.is_empty() {
        plan.notices.push(format!(
            "Python functions were passed over, and assumed to leave lengths unchanged ({functions}). `dataset.plan` in Python runs them"
        ));
    }
    Ok(plan)
}

/// For a job whose samples weren't read.
pub fn notice_of_unmeasured(job: &Job) -> Option<String> {
    let drops = |stream: &StreamEntry| stream.filter.is_some() || stream.exclude.is_some();
    let file = &job.file;
    let may_drop = file.filter.is_some() || file.streams.iter().any(drops);
    (may_drop || !functions_in(file).is_empty()).then(|| {
        "no sample was read, so each counts as one row, whatever `where`, `exclude` and Python functions do".into()
    })
}
