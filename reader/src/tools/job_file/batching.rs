//! The keys that are arguments of `batches`.

use mds_format::Scalar;
use mds_transform::Pack;
use serde_norway::Value;

use super::section::{Section, whole};
use super::transforms::{one_or_several, read_tokenizing, read_transforms};
use super::{JobFile, Tokenizing};
use crate::{Bucket, Padding, Ragged, Result};

impl JobFile {
    pub(super) fn take_batching(&mut self, section: &mut Section) -> Result<()> {
        // Those that were taken so far describe the cluster.
        section.arguments.clear();
        if let Some(mut fields) = section.section("pack")? {
            self.pack = Some(read_pack(&mut fields)?);
            section.note("pack", &fields.arguments)?;
        }
        self.tokenize = section.section("tokenize")?.map(read_tokenize).transpose()?;
        self.transforms = read_transforms(section, self.tokenize.as_ref())?;
        self.bucket = read_bucket(section)?;
        self.take_ragged(section)?;
        self.filter = section.take("where")?;
        self.on_error = section.choice("on_error")?.unwrap_or_default();
        self.count = section.flag("count")?;
        self.steps = section.count("steps")?;
        self.batch_arguments = std::mem::take(&mut section.arguments);
        Ok(())
    }

    fn take_ragged(&mut self, section: &mut Section) -> Result<()> {
        for name in section.take_with("flat", one_or_several::<String>)?.unwrap_or_default() {
            self.ragged.insert(name.clone(), Ragged::Flat { offsets: format!("{name}_offsets") });
        }
        let Some(mut columns) = section.section("pad")? else { return Ok(()) };
        while let Some(name) = columns.next_key() {
            let fields = columns.raw(&name).unwrap_or(Value::Mapping(Default::default()));
            let mut fields = columns.child(&name, fields)?;
            if self.ragged.insert(name.clone(), Ragged::Pad(read_pad(&mut fields)?)).is_some() {
                return Err(columns.blame(&name, "it is in `flat` too"));
            }
            columns.note(&name, &fields.arguments)?;
        }
        columns.check_all_taken()?;
        section.note("pad", &columns.arguments)
    }

    /// The arguments of `batches` that it has, and whose loss nothing would show. `tokenize` isn't among
    /// them, since it may only describe what the program does in its own way.
    #[doc(hidden)]
    pub fn needed_batch_arguments(&self) -> Vec<&'static str> {
        let has_transforms = self.transforms.len() > usize::from(self.tokenize.is_some());
        let all = [
            ("where", self.filter.is_some()),
            ("transforms", has_transforms),
            ("bucket", self.bucket.is_some()),
        ];
        all.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect()
    }
}

fn read_pack(section: &mut Section) -> Result<Pack> {
    let length =
        section.count("length")?.ok_or_else(|| section.blame("length", "it is missing"))?;
    let mut pack = Pack::new(length as usize);
    pack.column = section.take("column")?.unwrap_or(pack.column);
    pack.method = section.choice("method")?;
    pack.overlong = section.choice("overlong")?;
    pack.layout = section.choice("layout")?;
    pack.per_token = section.take_with("per_token", one_or_several)?.unwrap_or_default();
    pack.multiple_of = section.count("multiple_of")?.unwrap_or(1) as usize;
    pack.max_pieces = section.count("max_pieces")?.map(|most| most as usize);
    pack.lanes = section.count("lanes")?;
    pack.pad = section.take("pad")?.unwrap_or(pack.pad);
    section.check_all_taken().map(|()| pack)
}

fn read_pad(section: &mut Section) -> Result<Padding> {
    let mut padding = Padding::default();
    if let Some(number) = section.take::<serde_json::Number>("value")? {
        let float = Scalar::F64(number.as_f64().unwrap_or_default());
        padding.value = number.as_i64().map_or(float, Scalar::I64);
    }
    padding.max_length = section.count("max_length")?.map(|most| most as usize);
    padding.multiple_of = section.count("multiple_of")?.unwrap_or(1) as usize;
    padding.mask = section.take("mask")?.or(padding.mask);
    padding.is_left = match section.take::<String>("side")?.as_deref() {
        None | Some("right") => false,
        Some("left") => true,
        Some(_) => return Err(section.blame("side", "it must be left or right")),
    };
    section.check_all_taken().map(|()| padding)
}

fn read_tokenize(mut section: Section) -> Result<Tokenizing> {
    let mut tokenizing = read_tokenizing(&mut section)?;
    tokenizing.column = section.take("column")?.unwrap_or(tokenizing.column);
    section.check_all_taken().map(|()| tokenizing)
}

/// A window, or the arguments of a `Bucket`.
fn read_bucket(section: &mut Section) -> Result<Option<Bucket>> {
    let (window, by, budget) = match section.raw("bucket") {
        None => return Ok(None),
        Some(fields @ Value::Mapping(_)) => {
            let mut fields = section.child("bucket", fields)?;
            let window = fields.count("window")?;
            let by = fields.take("by")?;
            let budget = fields.count("budget")?;
            fields.check_all_taken()?;
            (window.ok_or_else(|| fields.blame("window", "it is missing"))?, by, budget)
        }
        Some(window) => {
            let window = whole(&window, mds_format::parse_count);
            (window.map_err(|cause| section.blame("bucket", cause))?, None, None)
        }
    };
    section.note("bucket", &serde_json::json!({"window": window, "by": by, "budget": budget}))?;
    Ok(Some(Bucket { window: window as usize, by, budget }))
}
