//! All that is done to a sample: a source, a stream's own chains, and those of the batches.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::chain::{Chain, Head, Origin, Pixels, check_generators, mix, run_chains, run_source};
use crate::row::Row;
use crate::transform::{Lock, Transform};
use crate::{Error, Media, Result, Tokenizer};

/// What a sample has become.
#[derive(Debug)]
pub struct Applied<'a> {
    /// Each has the results, and the columns that no transform read. There is exactly one, unless
    /// [`Transforms::changes_row_count`].
    pub rows: SmallVec<[Row<'a>; 1]>,
    /// The time that went on decoding and resampling images.
    pub decoding: Duration,
}

/// Chains of transforms, each for some columns. All read the row as it is stored, so several can
/// share a column. Their results then take the place of the columns that were read.
///
/// One chain may give any number of rows. The rest of that chain runs for each of them, and the
/// other chains' results are repeated.
#[derive(Clone, Default)]
pub struct Transforms {
    source: Option<Arc<dyn Transform>>,
    /// A stream's own chains. The others read what these give.
    first: Vec<Chain>,
    chains: Vec<Chain>,
    pixels: Pixels,
}

/// One of a data set's streams, as [`Transforms::for_stream`] needs to know it.
pub struct StreamFacts<'a> {
    /// Its number, and that of all streams.
    pub number: (usize, usize),
    /// Its own transforms.
    pub transforms: &'a Transforms,
    /// Whether it stores a column.
    pub stores: &'a dyn Fn(&str) -> bool,
    /// Whether a column may be meant for other streams alone. Any other that it lacks is an error.
    pub may_lack: &'a dyn Fn(&str) -> bool,
}

impl Transforms {
    /// Adds transforms that run in turn. The first gets the values of `columns`.
    pub fn add(
        &mut self,
        columns: impl IntoIterator<Item = impl Into<String>>,
        transforms: impl IntoIterator<Item = Arc<dyn Transform>>,
    ) -> &mut Self {
        let columns = columns.into_iter().map(Into::into).collect();
        let transforms = transforms.into_iter().collect();
        self.chains.push(Chain { columns, transforms, is_optional: false });
        self
    }

    /// All that one stream's samples go through: any source, its own transforms, and then these.
    pub fn for_stream(&self, stream: &StreamFacts<'_>) -> Result<Self> {
        let first = stream.transforms.chains.clone();
        let ends_in_ids = |own: &Chain| {
            let last = own.transforms.last();
            last.is_some_and(|last| last.identity_of_lengths().is_some() && !last.defers())
        };
        let mut chains = self.chains.clone();
        for chain in &mut chains {
            chain.is_optional =
                !first.is_empty() && chain.columns.iter().all(|name| (stream.may_lack)(name));
            for link in &mut chain.transforms {
                if let Some(chosen) = link.for_stream(stream.number.0, stream.number.1)? {
                    *link = chosen;
                }
            }
        }
        // Otherwise text would be packed as the conversations of other streams are.
        chains.retain(|chain| {
            !(chain.is_optional && chain.makes_conversations() && first.iter().all(ends_in_ids))
                || chain.columns.iter().any(|name| (stream.stores)(name))
        });
        let all = Self { source: self.source.clone(), first, chains, pixels: self.pixels };
        all.check().map(|()| all)
    }

    /// The same for rows that wait for their batch. Their images stay encoded, and damage may go
    /// unnoticed, until [`Row::prepare`].
    pub fn postponing(self) -> Self {
        Self { pixels: Pixels::Later, ..self }
    }

    fn all_chains(&self) -> impl Iterator<Item = &Chain> {
        self.first.iter().chain(&self.chains)
    }

    /// Has `source` make each sample's row, in place of the stored one. It gets no values, and goes
    /// by [`Context::id`](crate::Context::id). The chains then read what it gave.
    pub fn set_source(&mut self, source: Arc<dyn Transform>) -> &mut Self {
        self.source = Some(source);
        self
    }

    /// Whether there is a [source](Self::set_source), so that no stored column is needed.
    pub fn has_source(&self) -> bool {
        self.source.is_some()
    }

    /// Whether rows stay as they are.
    pub fn is_empty(&self) -> bool {
        self.all_chains().next().is_none() && !self.has_source()
    }

    /// Whether a sample may give no row, or several.
    pub fn changes_row_count(&self) -> bool {
        self.all_chains().any(Chain::changes_row_count)
    }

    fn each(&self) -> impl Iterator<Item = &Arc<dyn Transform>> {
        self.source.iter().chain(self.all_chains().flat_map(|chain| &chain.transforms))
    }

    /// See [`Transform::identity_of_lengths`].
    pub fn identity_of_lengths(&self) -> Option<String> {
        // Whether decoding meets an image's damage depends on its crop, and so on the seed.
        if self.makes_media() && self.pixels != Pixels::Later {
            return None;
        }
        let each: Vec<_> =
            self.each().map(|own| own.identity_of_lengths()).collect::<Option<_>>()?;
        let chains =
            Vec::from_iter(self.all_chains().map(|own| (&own.columns, own.transforms.len())));
        Some(format!("{} {chains:?} {each:?}", self.first.len()))
    }

    /// See [`Transform::makes_conversations`].
    pub fn makes_conversations(&self) -> bool {
        self.all_chains().any(Chain::makes_conversations)
    }

    /// Whether any decodes images.
    pub fn makes_media(&self) -> bool {
        self.each().any(|own| own.defers() && own.media().is_none()) || self.takes_images_in_chats()
    }

    /// See [`Transform::media`].
    pub fn media(&self) -> impl Iterator<Item = &Media> {
        self.each().filter_map(|transform| transform.media())
    }

    /// Whether a processor may get images, and not just one column of messages.
    pub fn takes_images_in_chats(&self) -> bool {
        self.all_chains().any(|chain| {
            let mut each = chain.transforms.iter().skip(usize::from(chain.columns.len() == 1));
            each.any(|own| own.media().is_some())
        })
    }

    /// Whether a column goes through a chain that decodes images.
    pub fn makes_media_of(&self, column: &str) -> bool {
        let mut own = self.all_chains().filter(|chain| chain.columns.iter().any(|it| it == column));
        own.any(|chain| chain.transforms.iter().any(|transform| transform.defers()))
    }

    /// See [`Transform::tokens`].
    pub fn tokens(&self) -> impl Iterator<Item = (&str, &Tokenizer)> {
        self.each().filter_map(|transform| transform.tokens())
    }

    /// See [`Transform::date`].
    pub fn date(&self) -> Option<i64> {
        self.each().find_map(|transform| transform.date())
    }

    /// The columns that the chains read.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.all_chains().flat_map(Chain::reads)
    }

    /// See [`Transform::identity`].
    pub fn identity(&self) -> String {
        let source = self.source.iter().map(|source| format!("source: {}", source.identity()));
        let chains = self.all_chains().map(|chain| {
            let each = Vec::from_iter(chain.transforms.iter().map(|one| one.identity()));
            format!("{}: {}", chain.columns.join(","), each.join(", "))
        });
        Vec::from_iter(source.chain(chains)).join("; ")
    }

    /// Refuses two chains that change the number of rows. Pairing their rows and crossing them are
    /// both plausible, and the wrong guess would give samples the wrong labels.
    pub fn check(&self) -> Result<()> {
        if self.source.as_ref().is_some_and(|source| source.changes_row_count()) {
            return Err(Error::Invalid("a source must give one row for each sample".into()));
        }
        [&self.first, &self.chains].into_iter().try_for_each(|chains| check_generators(chains))
    }

    /// The chain that gets the stored row first.
    fn first_chain(&self) -> Option<&Chain> {
        self.all_chains().next().filter(|_| !self.has_source())
    }

    /// The lock that [`Self::run_head`] takes, if that has anything to run.
    #[doc(hidden)]
    pub fn lock_of_head(&self) -> Option<Lock> {
        self.first_chain()?.lock_of_head()
    }

    /// Runs any first transforms that need a lock, so that one turn at it can serve many samples.
    #[doc(hidden)]
    pub fn run_head<'a>(&self, row: &Row<'a>, origin: Origin) -> Option<Result<Head<'a>>> {
        Some(self.first_chain()?.run_head(row, origin))
    }

    /// Runs the transforms.
    pub fn apply<'a>(&self, row: Row<'a>, origin: Origin) -> Result<Applied<'a>> {
        self.apply_after(row, origin, None)
    }

    /// Runs the transforms that are left after any [head](Self::run_head).
    #[doc(hidden)]
    pub fn apply_after<'a>(
        &self,
        mut row: Row<'a>,
        origin: Origin,
        head: Option<Head<'a>>,
    ) -> Result<Applied<'a>> {
        let mut decoding = Duration::ZERO;
        if let Some(source) = &self.source {
            row = run_source(source, origin, &mut decoding)?;
        }
        if self.first.is_empty() {
            let rows = run_chains(&self.chains, row, (origin, self.pixels), head, &mut decoding)?;
            return Ok(Applied { rows, decoding });
        }
        let mut rows = SmallVec::new();
        let own = run_chains(&self.first, row, (origin, self.pixels), head, &mut decoding)?;
        for (number, row) in (0u64..).zip(own) {
            // Chains on a column of the same name must not draw alike.
            let origin = Origin { seed: mix(origin.seed, &number.to_le_bytes()), ..origin };
            rows.extend(run_chains(&self.chains, row, (origin, self.pixels), None, &mut decoding)?);
        }
        Ok(Applied { rows, decoding })
    }
}

impl fmt::Debug for Transforms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Transforms({})", self.identity())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cell, Context, Named};
    use crate::{INPUT_IDS, LABELS, Renamed};

    /// Gives its values joined as `input_ids`, and its seed as `labels`.
    struct Join;

    impl Transform for Join {
        fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
            let joined = values.iter().map(|(_, cell)| text(cell)).collect();
            let seed = context.seed.to_string();
            Ok(vec![(INPUT_IDS.into(), Cell::Text(joined)), (LABELS.into(), Cell::Text(seed))])
        }

        fn identity(&self) -> String {
            "join".into()
        }
    }

    fn text(cell: &Cell<'_>) -> String {
        cell.value().unwrap().unwrap().as_str().unwrap().into()
    }

    fn join_as(name: &str) -> [Arc<dyn Transform>; 1] {
        [Arc::new(Renamed::new(Arc::new(Join), vec![name.into()]))]
    }

    fn row() -> Row<'static> {
        let mut row = Row::default();
        for name in ["prompt", "chosen", "rejected", "kept"] {
            row.set(name, Cell::Text(name[..1].into()));
        }
        row
    }

    #[test]
    fn chains_share_a_column_and_draw_apart() {
        let mut transforms = Transforms::default();
        transforms.add(["prompt", "chosen"], join_as("chosen"));
        transforms.add(["prompt", "rejected"], join_as("bad_input_ids"));
        let with_seed = |seed| {
            transforms.apply(row(), Origin { seed, ..Origin::default() }).unwrap().rows.remove(0)
        };
        let result = with_seed(1);
        let names = ["kept", "chosen", "chosen_labels", "bad_input_ids", "bad_labels"];
        assert_eq!(Vec::from_iter(result.names()), names);
        let [_, chosen, chosen_seed, bad, bad_seed] =
            names.map(|name| text(result.get(name).unwrap()));
        assert_eq!([chosen, bad], ["pc", "pr"]);
        assert_ne!(chosen_seed, bad_seed);
        assert_ne!(text(with_seed(2).get("bad_labels").unwrap()), bad_seed);
    }

    /// Gives a row for each letter of its text.
    struct Letters;

    impl Transform for Letters {
        fn apply<'a>(&self, _: Named<'a>, _: &Context<'_, '_>) -> Result<Named<'a>> {
            unreachable!("it changes the number of rows")
        }

        fn changes_row_count(&self) -> bool {
            true
        }

        fn flat_map<'a>(&self, values: Named<'a>, _: &Context<'_, '_>) -> Result<Vec<Named<'a>>> {
            let row = |letter: char| vec![("letter".into(), Cell::Text(letter.into()))];
            Ok(text(&values[0].1).chars().map(row).collect())
        }

        fn identity(&self) -> String {
            "letters".into()
        }
    }

    fn column(rows: &[Row<'_>], name: &str) -> Vec<String> {
        rows.iter().map(|row| text(row.get(name).unwrap())).collect()
    }

    #[test]
    fn each_row_of_a_generator_draws_apart_and_has_the_other_columns() {
        let rows_of = |first: Arc<dyn Transform>, word: &str| {
            let mut transforms = Transforms::default();
            transforms.add(["word"], [first, Arc::new(Join)]).add(["chosen"], join_as("chosen"));
            let mut row = row();
            row.set("word", Cell::Text(word.into()));
            transforms.apply(row, Origin::default()).unwrap().rows
        };
        let rows = rows_of(Arc::new(Letters), "abc");
        assert_eq!(column(&rows, INPUT_IDS), ["a", "b", "c"]);
        assert_eq!([column(&rows, "kept"), column(&rows, "chosen")], [["k"; 3], ["c"; 3]]);
        let seeds = column(&rows, LABELS);
        assert!(seeds[0] != seeds[1] && seeds[1] != seeds[2] && seeds[0] != seeds[2]);
        assert_eq!(seeds[..1], column(&rows_of(Arc::new(Join), "abc"), LABELS));
        assert!(rows_of(Arc::new(Letters), "").is_empty());
    }

    /// Adds its seed to a text.
    struct Locked;

    impl Transform for Locked {
        fn apply<'a>(&self, mut values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
            values[0].1 = Cell::Text(format!("{}{}", text(&values[0].1), context.seed % 100));
            Ok(values)
        }

        fn lock(&self) -> Option<Lock> {
            Some(|work| work())
        }

        fn identity(&self) -> String {
            "locked".into()
        }
    }

    #[test]
    fn a_head_that_runs_ahead_changes_no_result_and_no_draw() {
        let links: [Arc<dyn Transform>; 2] = [Arc::new(Locked), Arc::new(Letters)];
        for chain in [&[0][..], &[0, 0], &[0, 1, 0], &[1, 0]] {
            let mut transforms = Transforms::default();
            transforms.add(["prompt"], chain.iter().map(|&at| links[at].clone()));
            transforms.add(["prompt"], join_as("again"));
            assert_eq!(transforms.lock_of_head().is_some(), chain[0] == 0);
            let origin = Origin { seed: 7, ..Origin::default() };
            let head = transforms.run_head(&row(), origin).transpose().unwrap();
            let ahead = transforms.apply_after(row(), origin, head).unwrap().rows;
            let in_turn = transforms.apply(row(), origin).unwrap().rows;
            assert_eq!(format!("{ahead:?}"), format!("{in_turn:?}"), "{chain:?}");
        }
    }

    #[test]
    fn generators_in_two_chains_are_refused() {
        let letters = || -> [Arc<dyn Transform>; 1] { [Arc::new(Letters)] };
        let mut transforms = Transforms::default();
        assert!(transforms.add(["prompt"], letters()).check().is_ok());
        let error = transforms.add(["chosen"], letters()).check().unwrap_err();
        assert!(error.to_string().contains("a tuple"), "{error}");
        assert!(transforms.apply(row(), Origin::default()).is_err());
    }

    #[test]
    fn a_source_takes_the_place_of_the_stored_row() {
        let mut transforms = Transforms::default();
        transforms.set_source(Arc::new(Join)).add([INPUT_IDS], join_as("again"));
        let rows = transforms.apply(row(), Origin::default()).unwrap().rows;
        assert_eq!(Vec::from_iter(rows[0].names()), [LABELS, "again", "again_labels"]);
    }

    #[test]
    fn no_value_is_overwritten_and_no_column_is_made_up() {
        for (column, output, expected) in
            [("prompt", "kept", "two values"), ("x", "y", "no column")]
        {
            let mut transforms = Transforms::default();
            let error = transforms
                .add([column], join_as(output))
                .apply(row(), Origin::default())
                .unwrap_err();
            assert!(!error.is_of_one_row() && error.to_string().contains(expected), "{error}");
        }
    }
}
