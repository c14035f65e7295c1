//! The flags that say how a traced job makes packed rows.

use anyhow::ensure;
use mds_reader::transform::{Overlong, Pack, PackMethod};
use mds_reader::{JobFile, Tokenizing};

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
    /// A flag takes the place of its own key in the job file.
    pub fn apply(&self, file: &mut JobFile) -> anyhow::Result<()> {
        file.filter = self.filter.clone().or(file.filter.take());
        file.pack = self.pack(file.pack.take());
        if let Some(tokenizing) = self.tokenizing() {
            ensure!(file.pack.is_some(), "--tokenizer counts only with --pack");
            let replaced = [Some(&tokenizing), file.tokenize.as_ref()];
            let replaced =
                Vec::from_iter(replaced.into_iter().flatten().map(|it| [it.column.clone()]));
            file.transforms
                .retain(|chain| !replaced.iter().any(|columns| chain.columns == columns));
            file.transforms.insert(0, tokenizing.to_chain());
        }
        Ok(())
    }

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
