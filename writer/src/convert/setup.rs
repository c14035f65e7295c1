//! What follows from a conversion's options, before any record is read.

use mds_format::{Column, Schema};
use mds_sources::{Choosing, Corpus, Keys, Search};

use super::journal::Journal;
use super::options::{Conversion, Documents, OutputSplit, Preparing};
use super::receipts::InputKey;
use super::sink::Destination;
use super::tokens::TokenColumns;
use crate::{Error, Result};

impl Conversion {
    pub(super) fn threads(&self) -> usize {
        self.threads.unwrap_or_else(mds_store::cores).max(1)
    }

    pub(super) fn check(&self) -> Result<()> {
        self.output.check()?;
        let real = |path: &std::path::Path| {
            path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or(path.into())
        };
        let is_inside = |(rejects, out): (&std::path::PathBuf, &std::path::PathBuf)| {
            real(rejects).starts_with(real(out))
        };
        let is_packed =
            self.tokenizing.as_ref().is_some_and(|options| options.concat_tokens.is_some());
        let Preparing { shuffle, dedupe, limit, splits, split_by, .. } = &self.preparing;
        let cause = if self.output.local.is_none() && self.output.remote.is_none() {
            "neither `local` nor `remote` is set"
        } else if self.rejects.as_ref().zip(self.output.local.as_ref()).is_some_and(is_inside) {
            "the file of rejects must lie outside the data set"
        } else if is_packed && (self.select.is_some() || !self.columns.is_empty()) {
            "packed samples have tokens alone, so --select and --column don't apply"
        } else if self.tokenizing.is_none() && !matches!(self.documents, Documents::Text) {
            "`documents` needs `tokenizing`"
        } else if self.append && self.part.is_some() {
            "a part can't be appended: convert into another folder, and merge"
        } else if self.part.is_some() && (shuffle.is_some() || dedupe.is_some() || limit.is_some())
        {
            "--shuffle, --dedupe and --limit need all records, so they can't be used with --part: convert in parts, merge, and convert the result"
        } else if splits.iter().any(|split| !(split.share > 0.0 && split.share.is_finite())) {
            "each split's share must be above 0"
        } else if split_by.is_some() && splits.is_empty() {
            "`split_by` needs `splits`"
        } else {
            return Ok(());
        };
        Err(Error::Input(cause.into()))
    }

    pub(super) fn find_input(&self) -> Result<Corpus> {
        let local = self.output.local.as_deref();
        // Other parts write beside this one's folder.
        let all_parts = local
            .filter(|folder| self.part.is_some_and(|part| folder.ends_with(part.folder())))
            .and_then(|folder| folder.parent());
        let splits = self.preparing.splits.iter().map(|split| split.output.local.as_deref());
        let own_paths =
            [local, self.rejects.as_deref(), all_parts].into_iter().chain(splits).flatten();
        let own_url = self.output.remote.as_ref().map(|remote| match self.part {
            Some(_) if self.preparing.splits.is_empty() => remote.location().split().0,
            _ => remote.location().clone(),
        });
        let search = Search {
            format: self.read.format,
            splits: &self.read.splits,
            config: self.read.config.as_deref(),
            opener: &self.opener,
            cancel: &self.output.cancel,
            own_paths: own_paths.filter_map(|path| path.canonicalize().ok()).collect(),
            own_url,
        };
        Corpus::find(&self.inputs, &search)
    }

    /// Looks at each output, and refuses one that may not be written to.
    pub(super) fn open_destinations(&self, input: InputKey) -> Result<Vec<Destination>> {
        let whole = [OutputSplit { share: 1.0, output: self.output.clone() }];
        let splits =
            if self.preparing.splits.is_empty() { &whole[..] } else { &self.preparing.splits };
        let total: f64 = splits.iter().map(|split| split.share).sum();
        let mut share_so_far = 0.0;
        let mut limit_so_far = 0;
        let destinations = splits.iter().map(|OutputSplit { share, output }| {
            share_so_far += share;
            let part = share_so_far / total;
            let limit = self
                .preparing
                .limit
                .map(|limit| (limit as f64 * part).round() as u64 - limit_so_far);
            limit_so_far += limit.unwrap_or(0);
            Ok(Destination {
                output: output.clone(),
                journal: Journal::open(self, output, input)?,
                resumed: Default::default(),
                last_lot: (part * u64::MAX as f64) as u64,
                limit,
            })
        });
        destinations.collect()
    }

    pub(super) fn choosing(&self) -> Result<Choosing> {
        let Preparing { filter, dedupe, splits, split_by, .. } = &self.preparing;
        let keys = Keys { renamed: self.rename.clone(), ..Keys::default() };
        let mut choosing = Choosing::default();
        filter.iter().try_for_each(|source| choosing.set_filter(source))?;
        if let Some(name) = dedupe {
            choosing.set_unique_key(keys.key_of(name));
        }
        if !splits.is_empty() {
            choosing.set_split_key(split_by.as_deref().map(|name| keys.key_of(name)));
        }
        Ok(choosing)
    }

    /// The columns that aren't inferred: the user's, those that become tokens, and those that are
    /// appended to.
    pub(super) fn given_columns(
        &self,
        tokens: Option<&TokenColumns>,
        appended: Option<&Schema>,
    ) -> Result<(Vec<Column>, Keys)> {
        let used_up = tokens.map_or(&[][..], TokenColumns::inputs);
        let made = tokens.map(TokenColumns::outputs).unwrap_or_default();
        let named = self.columns.iter().map(|(name, encoding)| Column::new(name, encoding));
        let mut given = named.collect::<Result<Vec<_>, _>>()?;
        given.extend_from_slice(used_up);
        for column in appended.iter().flat_map(|schema| schema.columns()) {
            if given.iter().chain(&made).all(|known| known.name() != column.name()) {
                given.push(column.clone());
            }
        }
        let mut keys = Keys {
            selected: self.select.clone(),
            renamed: self.rename.clone(),
            loaded: self.load.clone(),
            given: given.iter().map(|known| known.name().into()).collect(),
            fixed: given
                .iter()
                .map(|known| (known.name().into(), known.encoding_name().into()))
                .collect(),
            ..Keys::default()
        };
        if let Some(tokenizing) = &self.tokenizing {
            let needed =
                Vec::from_iter(used_up.iter().map(|column| keys.key_of(column.name()).to_owned()));
            keys.selected = keys
                .selected
                .or(tokenizing.concat_tokens.map(|_| Vec::new()))
                .map(|selected| [selected, needed].concat());
            let tools = tokens.and_then(TokenColumns::unnamed_tools_column);
            if let Some(name) = tools.filter(|_| self.select.is_none()) {
                let key = keys.key_of(name).to_owned();
                keys.consulted.push(key);
            }
        }
        Ok((given, keys))
    }
}

pub fn check_same_columns(input: &Schema, appended: &Schema) -> Result<()> {
    if input == appended {
        return Ok(());
    }
    let [ours, theirs] = [input, appended].map(|schema| {
        Vec::from_iter(
            schema
                .columns()
                .iter()
                .map(|column| format!("{}={}", column.name(), column.encoding_name())),
        )
    });
    Err(Error::Input(format!("the input has the columns {ours:?}, but the data set {theirs:?}")))
}
