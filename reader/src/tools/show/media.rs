//! Files within the page, for a browser to show or to play.

use base64::Engine;
use indicatif::HumanBytes;
use infer::MatcherType;

use super::text::caption;

const MOST_FILE_BYTES: usize = 16 << 20;
const MOST_PAGE_BYTES: usize = 64 << 20;

/// An SVG isn't among these, since it is a document.
const IMAGE_TYPES: [&str; 6] =
    ["image/avif", "image/bmp", "image/gif", "image/jpeg", "image/png", "image/webp"];

/// The files that a page has so far.
#[derive(Default)]
pub(super) struct Embedded {
    bytes: usize,
    pub count: usize,
}

impl Embedded {
    /// A file as an element of the page, or a remark that there is no room for it.
    pub fn add(&mut self, media_type: &'static str, file: &[u8]) -> String {
        let left_out = |rule: &str, most: usize| {
            let [own, most] = [file.len(), most].map(|bytes| HumanBytes(bytes as u64));
            format!("<span class=cut>{own} of {media_type} left out: {rule} {most}</span>")
        };
        if file.len() > MOST_FILE_BYTES {
            return left_out("a file may have", MOST_FILE_BYTES);
        }
        if self.bytes + file.len() > MOST_PAGE_BYTES {
            return left_out("a page's files may have", MOST_PAGE_BYTES);
        }
        self.bytes += file.len();
        self.count += 1;
        let data = base64::engine::general_purpose::STANDARD.encode(file);
        let source = format!("src='data:{media_type};base64,{data}'");
        match media_type.split('/').next() {
            Some(tag @ ("audio" | "video")) => format!("<{tag} controls {source}></{tag}>"),
            _ => format!("<img alt=image {source}>"),
        }
    }

    /// `None` unless the bytes are sound, video or an image.
    pub fn add_if_media(&mut self, file: &[u8]) -> Option<String> {
        let kind = infer::get(file).filter(|kind| {
            matches!(kind.matcher_type(), MatcherType::Audio | MatcherType::Video)
                || IMAGE_TYPES.contains(&kind.mime_type())
        })?;
        let about =
            caption(format_args!("{}, {}", kind.extension(), HumanBytes(file.len() as u64)));
        // Browsers play these only under their containers' usual names.
        let media_type = match kind.mime_type() {
            "audio/x-flac" => "audio/flac",
            "audio/opus" => "audio/ogg",
            "audio/m4a" => "audio/mp4",
            "video/quicktime" => "video/mp4",
            other => other,
        };
        Some(self.add(media_type, file) + &about)
    }

    /// One channel of sound, from -1 to 1.
    pub fn add_waveform(&mut self, levels: &[f64], rate: u32) -> String {
        let bytes = u32::try_from(2 * levels.len()).unwrap_or(u32::MAX);
        // The two pairs of 16 bits say: PCM in one channel, and 2 bytes of 16 bits for each level.
        let format = [16, 1 << 16 | 1, rate, rate.saturating_mul(2), 16 << 16 | 2];
        let mut file =
            [*b"RIFF", bytes.saturating_add(36).to_le_bytes(), *b"WAVE", *b"fmt "].concat();
        file.extend(format.into_iter().flat_map(u32::to_le_bytes));
        file.extend([*b"data", bytes.to_le_bytes()].concat());
        file.extend(levels.iter().flat_map(|level| ((level * 32767.0) as i16).to_le_bytes()));
        self.add("audio/wav", &file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_takes_only_so_much_and_says_so() {
        let mut embedded = Embedded { bytes: MOST_PAGE_BYTES - 10, count: 0 };
        assert!(embedded.add("video/mp4", &[0; 10]).starts_with("<video controls"));
        assert!(embedded.add("video/mp4", &[0]).contains("left out: a page's files may have 64"));
        assert_eq!(Embedded::default().add_if_media(b"<svg onload='alert(1)'/>"), None);
    }
}
