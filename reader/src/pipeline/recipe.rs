//! All that is done to one stream's samples: its own options, joined with those of the batches.

use std::sync::Arc;

use mds_transform::{Overlong, Pack, PackMethod, StreamFacts, Transforms};

use super::condition::Condition;
use super::options::BatchOptions;
use crate::Result;
use crate::dataset::Dataset;
use crate::error::invalid;
use crate::order::Job;
use crate::state::Start;

#[derive(Clone)]
pub(crate) struct Recipe {
    /// Those that are read. `None` for all.
    pub columns: Option<Vec<String>>,
    /// The stream's own `where`, and that of the batches.
    pub(super) conditions: Vec<Arc<Condition>>,
    /// Sorted ids within the stream.
    pub excluded: Arc<[u64]>,
    pub transforms: Transforms,
    /// With the stream's own defaults.
    pub pack: Option<Pack>,
}

impl Recipe {
    /// One for each stream. This also settles the defaults of the options' `pack`.
    pub fn of_streams(
        (dataset, job, start): (&Dataset, &Job, &Start),
        options: &mut BatchOptions,
    ) -> Result<Vec<Self>> {
        let condition = |expression: &String, has_column: &dyn Fn(&str) -> bool| {
            Condition::new(expression, has_column).map(Arc::new)
        };
        let of_all = options.filter.as_ref();
        let of_all =
            of_all.map(|it| condition(it, &|name| dataset.has_column(name))).transpose()?;
        let mut recipes = Vec::new();
        for (stream, own) in options.streams.iter().enumerate() {
            let stores = |name: &str| dataset.stream_has_column(stream, name);
            let of_stream = own.filter.as_ref().map(|it| condition(it, &stores)).transpose();
            let of_stream = of_stream.map_err(|cause| invalid!("stream {stream}: {cause}"))?;
            let facts = StreamFacts {
                number: (stream, options.streams.len()),
                transforms: &own.transforms,
                stores: &stores,
                // A run that goes on may have dropped the streams that had it.
                may_lack: &|name| start.lanes.is_some() || dataset.has_column(name),
            };
            let transforms = options.transforms.for_stream(&facts);
            let transforms = transforms.map_err(|cause| invalid!("{cause}"))?;
            let transforms = if options.postpones() { transforms.postponing() } else { transforms };
            let is_stored = |name: &str| own.transforms.is_empty() || stores(name);
            recipes.push(Self {
                columns: columns_to_read(dataset, options, &transforms, &is_stored)?,
                conditions: of_stream.into_iter().chain(of_all.clone()).collect(),
                excluded: own.exclude.clone().unwrap_or_default(),
                pack: options.pack.clone(),
                transforms,
            });
        }
        settle_defaults((job, start), options, &mut recipes);
        Ok(recipes)
    }
}

/// `is_stored` is false of what only other streams store, and of what the stream's transforms make.
fn columns_to_read(
    dataset: &Dataset,
    options: &BatchOptions,
    transforms: &Transforms,
    is_stored: &dyn Fn(&str) -> bool,
) -> Result<Option<Vec<String>>> {
    if transforms.has_source() {
        return Ok(Some(Vec::new()));
    }
    let Some(mut columns) = options.columns.clone().or_else(|| dataset.columns().map(Vec::from))
    else {
        return Ok(None);
    };
    columns.retain(|name| is_stored(name) || !dataset.has_column(name));
    let per_token = options.pack.iter().flat_map(|pack| &pack.per_token).map(String::as_str);
    for name in transforms.columns().chain(per_token.filter(|name| dataset.has_column(name))) {
        if is_stored(name) && !columns.iter().any(|chosen| chosen == name) {
            columns.push(name.into());
        }
    }
    if let Some(pack) = &options.pack
        && transforms.is_empty()
        && !columns.contains(&pack.column)
    {
        return Err(invalid!(
            "`pack` needs {:?}, and any labels of it, among the `columns`",
            pack.column
        ));
    }
    if let Some(opened) = dataset.columns()
        && let Some(name) = columns.iter().find(|name| !opened.contains(name))
    {
        return Err(invalid!("the data set was opened without the column {name:?}"));
    }
    Ok(Some(columns))
}

/// Each stream packs as the state has it, or else as suits what it makes. Without a mixture, a row
/// has documents of any streams, so all get one method.
fn settle_defaults(
    (job, start): (&Job, &Start),
    options: &mut BatchOptions,
    recipes: &mut [Recipe],
) {
    let Some(pack) = &mut options.pack else { return };
    let is_evaluation = job.settings().is_evaluation();
    let suited =
        Vec::from_iter(recipes.iter().map(|own| pack.defaults_for(&own.transforms, is_evaluation)));
    let recorded = start.lanes.as_ref().and_then(|lanes| defaults_in(&lanes.making, pack));
    let released = start.history.packs_as_format_2.then_some((PackMethod::Concat, Overlong::Split));
    let keeps_whole = suited.iter().copied().find(|own| own.0 == PackMethod::BestFit);
    let of_all = recorded.or(released).or(keeps_whole).unwrap_or(suited[0]);
    pack.set_defaults(of_all);
    let members = start.members(recipes.len());
    for (stream, recipe) in recipes.iter_mut().enumerate() {
        let member = members.iter().position(|&own| own == Some(stream));
        let saved = start.lanes.as_ref().zip(member).and_then(|(it, at)| it.streams.get(at));
        let released = released.filter(|_| options.streams[stream].transforms.is_empty());
        let own = saved.and_then(|it| defaults_in(&it.making, pack)).or(released);
        let (method, overlong) = own.unwrap_or(suited[stream]);
        let method = if job.has_mixture() { method } else { of_all.0 };
        recipe.pack.iter_mut().for_each(|pack| pack.set_defaults((method, overlong)));
    }
}

/// How a state tells the way of packing.
pub(super) fn words_for(pack: &Pack, (method, overlong): (PackMethod, Overlong)) -> String {
    let words = format!("pack {} {}", pack.column, method.name());
    if overlong == Overlong::Split { words } else { format!("{words}/{}", overlong.name()) }
}

fn defaults_in(making: &str, pack: &Pack) -> Option<(PackMethod, Overlong)> {
    let mut pairs = PackMethod::ALL
        .iter()
        .flat_map(|&one| Overlong::ALL.iter().map(move |&other| (one, other)));
    pairs.find(|&pair| making.contains(&format!("{} ", words_for(pack, pair))))
}
