//! Finding out how columns must be widened, from the records that don't fit them.

use std::collections::{BTreeMap, BTreeSet};

use mds_format::Column;

use crate::bad_record::{BadRecord, Misfit};
use crate::encoder::RecordEncoder;
use crate::formats::Records;
use crate::input_format::InputFormat;
use crate::keys::Keys;
use crate::widening::{Widening, widest};

/// The column that a tar's `.jpg` and `.png` members share.
const IMAGE: &str = "image";

/// Each thread has a clone of its own. The result doesn't depend on the order of the records.
#[derive(Clone)]
pub struct Survey {
    encoder: RecordEncoder,
    keys: Keys,
    /// Whether a value of another kind widens its column too. Otherwise its record is a bad one.
    takes_clashes: bool,
    /// The keys of images that have a column already.
    image_keys: BTreeSet<String>,
    may_join_images: bool,
    has_several_images: bool,
    needs: BTreeMap<String, Need>,
}

/// What a column must hold, beside what it does.
#[derive(Clone)]
struct Need {
    encoding: String,
    /// Whether some record lacks the key. An empty cell is another matter, since text holds that.
    is_optional: bool,
}

fn is_image(key: &str) -> bool {
    !key.contains('.') && InputFormat::of_name(&format!("member.{key}")) == Some(InputFormat::Image)
}

impl Survey {
    pub fn new(columns: Vec<Column>, keys: &Keys, takes_clashes: bool) -> Self {
        let of_images = columns.iter().filter(|column| column.encoding_name() == "bytes");
        let of_images =
            Vec::from_iter(of_images.filter(|column| is_image(keys.key_of(column.name()))));
        let is_free =
            |name: &str| !keys.fixed.contains_key(name) && (name == IMAGE || is_image(name));
        let may_join_images = matches!(of_images[..], [only] if is_free(only.name()))
            && columns.iter().all(|column| column.name() != IMAGE || of_images.contains(&column));
        let image_keys = of_images.iter().flat_map(|column| keys.keys_of(column.name()));
        let image_keys = image_keys.filter(|&key| key != IMAGE).map(String::from).collect();
        let encoder = RecordEncoder::new(columns, keys);
        Self {
            encoder,
            keys: keys.clone(),
            takes_clashes,
            image_keys,
            may_join_images,
            has_several_images: false,
            needs: BTreeMap::new(),
        }
    }

    /// Notes what a record needs, and tells whether it needs anything. No widening helps one that
    /// gives an error.
    pub fn look_at(&mut self, records: &dyn Records, at: usize) -> Result<bool, BadRecord> {
        let mut images = 0;
        let mut misfits = self
            .encoder
            .misfits(records, at, |key| images += usize::from(self.image_keys.contains(key)))?;
        let is_hopeless = |bad: &BadRecord| {
            let is_fixed =
                bad.cure.as_ref().is_none_or(|(name, _)| self.keys.fixed.contains_key(name));
            is_fixed || (bad.misfit == Misfit::Clash && !self.takes_clashes)
        };
        if let Some(at) = misfits.iter().position(is_hopeless) {
            return Err(misfits.swap_remove(at));
        }
        let has_needs = !misfits.is_empty();
        for bad in misfits {
            let Some((name, encoding)) = bad.cure else { continue };
            images += usize::from(encoding == "bytes" && is_image(&name));
            let is_optional = bad.misfit == Misfit::Absent;
            self.add(name, Need { encoding, is_optional });
        }
        self.has_several_images |= images > 1;
        Ok(has_needs)
    }

    fn add(&mut self, name: String, need: Need) {
        let joined = match self.needs.remove(&name) {
            None => need,
            Some(known) => {
                let is_optional = known.is_optional || need.is_optional;
                let is_text =
                    [&known, &need].iter().any(|need| need.encoding == "str") && !is_optional;
                let encoding =
                    if is_text { "str" } else { widest(&known.encoding, &need.encoding) };
                Need { encoding: encoding.into(), is_optional }
            }
        };
        self.needs.insert(name, joined);
    }

    /// Takes in what a clone has found.
    pub fn merge(&mut self, other: &Self) {
        self.has_several_images |= other.has_several_images;
        other.needs.iter().for_each(|(name, need)| self.add(name.clone(), need.clone()));
    }

    /// Like [`Self::merge`], and the clone then starts afresh.
    pub fn take_from(&mut self, other: &mut Self) {
        self.merge(other);
        other.needs.clear();
        other.has_several_images = false;
    }

    pub fn widening(&self) -> Widening {
        let columns = self.needs.iter().map(|(name, need)| (name.clone(), need.encoding.clone()));
        let mut widening = Widening { columns: columns.collect(), renames: BTreeMap::new() };
        let is_new_image =
            |name: &String, encoding: &mut String| is_image(name) && encoding == "bytes";
        if self.may_join_images && !self.has_several_images && !self.needs.contains_key(IMAGE) {
            let new_keys =
                Vec::from_iter(widening.columns.extract_if(.., is_new_image).map(|(key, _)| key));
            if !new_keys.is_empty() {
                let all = new_keys.into_iter().chain(self.image_keys.iter().cloned());
                widening.renames = all.map(|key| (key, IMAGE.into())).collect();
                widening.columns.insert(IMAGE.into(), "bytes".into());
            }
        }
        widening
    }
}
