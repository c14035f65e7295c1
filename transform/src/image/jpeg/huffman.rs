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
    /// How much the bits up to its end, taken as a number, exceed its value. That is the same for
    /// all values of one sign, so a table can hold it.
    excess: u16,
}

impl Symbol {
    /// The symbol whose value lies at `value_start` in `window`. Of the value, only the first bit
    /// has to be there.
    #[inline(always)]
    fn new(window: u64, value_start: u8, value_bits: u8, advance: u8) -> Self {
        let end = value_start + value_bits;
        let mask: u16 = (1 << value_bits) - 1;
        let bits = (window >> (64 - end)) as u16;
        // The lower half of the range stands for the negative values.
        let is_negative = bits & mask <= mask / 2;
        let code = bits & !mask;
        Self { end, advance, excess: code + std::hint::select_unpredictable(is_negative, mask, 0) }
    }

    /// A run of zeros and a value. The end of a block is a run that reaches past it.
    fn of_run(window: u64, value_start: u8, run_and_size: u8) -> Self {
        let (zeros, value_bits) = (run_and_size >> 4, run_and_size & 15);
        let ends_block = value_bits == 0 && zeros != 15;
        Self::new(window, value_start, value_bits, if ends_block { 64 } else { zeros + 1 })
    }

    /// A pair whose second symbol only writes the first one again.
    fn alone(self) -> [Self; 2] {
        [self, Self { advance: 0, ..self }]
    }

    #[inline(always)]
    fn value(self, window: u64) -> i16 {
        let bits = window.wrapping_shr(self.end.wrapping_neg().into());
        (bits as u16).wrapping_sub(self.excess) as i16
    }
}

/// The codes of the coefficients after a block's first.
pub(super) struct RunCodes {
    pairs: [[Symbol; 2]; 1 << LOOKUP_BITS],
    all: Arc<HuffmanTable>,
}

impl RunCodes {
    pub fn new(all: Arc<HuffmanTable>) -> Self {
        // Its code and its value's sign must both lie within the prefix.
        let symbol_at = |window: u64, start: u8| {
            let (run_and_size, code_bits) = all.lookup_fast((window << start >> 48) as u16);
            let sign_bits = u8::from(run_and_size & 15 > 0);
            (code_bits > 0 && start + code_bits + sign_bits <= LOOKUP_BITS)
                .then(|| Symbol::of_run(window, start + code_bits, run_and_size))
        };
        let mut pairs = [[Symbol::default(); 2]; 1 << LOOKUP_BITS];
        for (prefix, pair) in pairs.iter_mut().enumerate() {
            let window = (prefix as u64) << (64 - LOOKUP_BITS);
            if let Some(first) = symbol_at(window, 0) {
                *pair =
                    symbol_at(window, first.end).map_or(first.alone(), |second| [first, second]);
            }
        }
        Self { pairs, all }
    }

    #[cold]
    fn long_code(&self, bits: u64) -> Option<[Symbol; 2]> {
        let (run_and_size, code_bits) = self.all.lookup((bits >> 48) as u16).ok()?;
        Some(Symbol::of_run(bits, code_bits, run_and_size).alone())
    }

    /// Gives each coefficient's place and value to `set`. `None` if a code is no table's.
    #[inline(always)]
    pub fn read(&self, bits: &mut Bits<'_>, mut set: impl FnMut(usize, i16)) -> Option<()> {
        let place = |index: usize| usize::from(PLACES[index % PLACES.len()]) % 64;
        let mut index = 0;
        while index < LAST_COEFFICIENT {
            // Enough bits are left from the symbols before, so the look-up needn't wait for more.
            let prefix = bits.left_over() >> (64 - LOOKUP_BITS);
            let window = bits.peek();
            let [first, second] = match self.pairs[prefix as usize] {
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
    let symbol = (value_bits < 16).then(|| Symbol::new(window, code_bits, value_bits, 0))?;
    bits.consume(symbol.end);
    Some(symbol.value(window))
}
