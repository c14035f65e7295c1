//! The flags that say how a traced job makes packed rows.

use std::sync::Arc;

use anyhow::ensure;
use mds_reader::transform::{Overlong, Pack, PackMethod, Tokenize, Transform};
use mds_reader::{BatchOptions, JobFile, Tokenizing};

use crate::storage::{Opener, load_tokenizer};

#[derive(clap::Args)]
#[command(next_help_heading = "Packing")]
pub struct Packing {
    /// The job packs rows of this many tokens. They are made again, which reads shards.
    #[arg(long, value_name = "LENGTH")]
    pack: Option<usize>,

    /// The column with each document's ids. [default: input_ids]
    #[arg(long, value_name = "NAME", requires = "pack")]
    pack_column: Option<String>,

    /// concat or best_fit. [default: concat]
    #[arg(long, value_name = "NAME", requires = "pack")]
    pack_method: Option<PackMethod>,

    /// split, truncate or drop. [default: split]
    #[arg(long, value_name = "NAME", requires = "pack")]
    overlong: Option<Overlong>,

    /// The job reads whole epochs, without `steps`. A state tells that by itself.
    #[arg(long)]
    whole_epochs: bool,

    /// The job's `count`, if it sets that. A state tells it by itself.
    #[arg(long, value_name = "BOOL")]
    count: Option<bool>,

    /// The packers that rows come from in turn. [default: the state's, or the global batch size]
    #[arg(long, value_name = "N", requires = "pack")]
    lanes: Option<u64>,

    /// The job reads only the samples for which this holds, as in convert. Shards are then read.
    #[arg(long = "where", value_name = "CONDITION")]
    filter: Option<String>,

    /// What makes the ids: a tokenizer.json, or a model on the Hugging Face Hub.
    #[arg(long, value_name = "NAME_OR_PATH")]
    tokenizer: Option<String>,

    /// The column with the text. [default: text]
    #[arg(long, value_name = "NAME", requires = "tokenizer")]
    text_column: Option<String>,

    /// Text whose tokens go before each document.
    #[arg(long, value_name = "TEXT", requires = "tokenizer")]
    bos_text: Option<String>,

    /// Text whose tokens go after each document.
    #[arg(long, value_name = "TEXT", requires = "tokenizer")]
    eos_text: Option<String>,
}

impl Packing {
    /// `None` for a job that neither packs nor filters.
    pub fn options(
        &self,
        file: &JobFile,
        has_state: bool,
        opener: Opener,
    ) -> anyhow::Result<Option<BatchOptions>> {
        let mut options = BatchOptions::default();
        options.filter = self.filter.clone();
        options.pack = self.pack(file.pack.clone());
        options.count = self.count.or(self.whole_epochs.then_some(true));
        // A run's steps are the same, however many it has.
        options.steps = (!self.whole_epochs && !has_state).then_some(u64::MAX);
        if options.pack.is_none() {
            ensure!(
                options.filter.is_some() || options.count.is_none(),
                "--whole-epochs and --count need --pack or --where"
            );
            ensure!(self.tokenizer.is_none(), "--tokenizer counts only with --pack");
            return Ok(options.filter.is_some().then_some(options));
        }
        if let Some(tokenizing) = self.tokenizing().as_ref().or(file.tokenize.as_ref()) {
            add_tokenize(&mut options, tokenizing, opener)?;
        }
        Ok(Some(options))
    }

    /// A flag takes the place of its own key in the job file.
    fn pack(&self, of_file: Option<Pack>) -> Option<Pack> {
        let mut pack = of_file.or(self.pack.map(Pack::new))?;
        pack.length = self.pack.unwrap_or(pack.length);
        pack.column = self.pack_column.clone().unwrap_or(pack.column);
        pack.method = self.pack_method.or(pack.method);
        pack.overlong = self.overlong.or(pack.overlong);
        pack.lanes = self.lanes.or(pack.lanes);
        Some(pack)
    }

    fn tokenizing(&self) -> Option<Tokenizing> {
        let mut tokenizing = Tokenizing::new(self.tokenizer.clone()?);
        tokenizing.column = self.text_column.clone().unwrap_or(tokenizing.column);
        tokenizing.bos_text = self.bos_text.clone().unwrap_or_default();
        tokenizing.eos_text = self.eos_text.clone().unwrap_or_default();
        Some(tokenizing)
    }
}

fn add_tokenize(
    options: &mut BatchOptions,
    given: &Tokenizing,
    opener: Opener,
) -> anyhow::Result<()> {
    let mut tokenize =
        Tokenize::new(load_tokenizer(&given.tokenizer, opener)?, &given.bos_text, &given.eos_text)?;
    if let Some(max_length) = given.max_length {
        tokenize = tokenize.with_max_length(max_length)?;
    }
    let tokenize: Arc<dyn Transform> = Arc::new(tokenize);
    options.transforms.add([given.column.clone()], [tokenize]);
    Ok(())
}
