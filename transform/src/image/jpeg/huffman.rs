//! Decoding a block's coefficients, or passing over them.
//!
//! This is most of the time that a photograph takes. Each look-up must wait for the one before, so
//! one gives two symbols where it can, and nothing branches on a symbol's length or sign.

use std::sync::Arc;

use libjpeg_turbo_rs::common::huffman_table::HuffmanTable;
use libjpeg_turbo_rs::common::quant_table::ZIGZAG_ORDER;

use super::segments::Bits;

const LOOKUP_BITS: u8 = 10;
const LAST_COEFFICIENT: usize = 63;

/// Where each coefficient goes in a block. Runs that pass the end land on the last, as in libjpeg.
const PLACES: [u8; 128] = {
    let mut places = [LAST_COEFFICIENT as u8; 128];
    let mut index = 0;
    while index < 64 {
        places[index] = ZIGZAG_ORDER[index] as u8;
        index += 1;
    }
    places
};

/// A code, with the bits of the value that follow it.
#[derive(Clone, Copy, Default)]
struct Symbol {
    /// The bits up to its value's end. 0 if its code is too long for the table.
    end: u8,
    /// From the coefficient before to its own.
    advance: u8,
    value_mask: u16,
}

impl Symbol {
    fn new(code_bits: u8, value_bits: u8, advance: u8) -> Self {
        Self { end: code_bits + value_bits, advance, value_mask: (1 << value_bits) - 1 }
    }

    /// A run of zeros and a value. The end of a block is a run that reaches past it.
    fn of_run(run_and_size: u8, code_bits: u8) -> Self {
        let (zeros, value_bits) = (run_and_size >> 4, run_and_size & 15);
        let ends_block = value_bits == 0 && zeros != 15;
        Self::new(code_bits, value_bits, if ends_block { 64 } else { zeros + 1 })
    }

    /// A pair whose second symbol only writes the first one again.
    fn alone(self) -> [Self; 2] {
        [self, Self { advance: 0, ..self }]
    }

    #[inline(always)]
    fn value(self, bits: u64) -> i16 {
        let mask = u32::from(self.value_mask);
        let raw = bits.rotate_left(self.end.into()) as u32 & mask;
        // The lower half of the range stands for the negative values.
        raw.wrapping_sub(std::hint::select_unpredictable(2 * raw <= mask, mask, 0)) as i16
    }
}

/// The codes of the coefficients after a block's first.
pub(super) struct RunCodes {
    pairs: [[Symbol; 2]; 1 << LOOKUP_BITS],
    all: Arc<HuffmanTable>,
}

impl RunCodes {
    pub fn new(all: Arc<HuffmanTable>) -> Self {
        let within = |window: u16, known_bits: u8| {
            let (run_and_size, code_bits) = all.lookup_fast(window);
            (1..=known_bits).contains(&code_bits).then(|| Symbol::of_run(run_and_size, code_bits))
        };
        let pairs = std::array::from_fn(|prefix| {
            let window = (prefix as u16) << (16 - LOOKUP_BITS);
            let first = within(window, LOOKUP_BITS).unwrap_or_default();
            let known_bits = LOOKUP_BITS.saturating_sub(first.end);
            match within(window.unbounded_shl(first.end.into()), known_bits) {
                Some(second) => [first, Symbol { end: first.end + second.end, ..second }],
                None => first.alone(),
            }
        });
        Self { pairs, all }
    }

    #[cold]
    fn long_code(&self, bits: u64) -> Option<[Symbol; 2]> {
        let (run_and_size, code_bits) = self.all.lookup((bits >> 48) as u16).ok()?;
        Some(Symbol::of_run(run_and_size, code_bits).alone())
    }

    /// Gives each coefficient's place and value to `set`. `None` if a code is no table's.
    #[inline(always)]
    pub fn read(&self, bits: &mut Bits<'_>, mut set: impl FnMut(usize, i16)) -> Option<()> {
        let place = |index: usize| usize::from(PLACES[index % PLACES.len()]) % 64;
        let mut index = 0;
        while index < LAST_COEFFICIENT {
            let window = bits.peek();
            let [first, second] = match self.pairs[(window >> (64 - LOOKUP_BITS)) as usize] {
                [Symbol { end: 0, .. }, _] => self.long_code(window)?,
                pair => pair,
            };
            index += usize::from(first.advance);
            set(place(index), first.value(window));
            if index >= LAST_COEFFICIENT {
                bits.consume(first.end);
                break;
            }
            index += usize::from(second.advance);
            set(place(index), second.value(window));
            bits.consume(second.end);
        }
        Some(())
    }
}

/// How much a block's first coefficient differs from that of the block before.
#[inline(always)]
pub(super) fn read_difference(codes: &HuffmanTable, bits: &mut Bits<'_>) -> Option<i16> {
    let window = bits.peek();
    let (value_bits, code_bits) = codes.lookup((window >> 48) as u16).ok()?;
    let symbol = (value_bits < 16).then(|| Symbol::new(code_bits, value_bits, 0))?;
    bits.consume(symbol.end);
    Some(symbol.value(window))
}
