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

    /// The same symbol after `bits`, which are so many.
    fn after(self, bits: u64, count: u8) -> Self {
        let excess = self.excess.wrapping_add((bits << self.end) as u16);
        Self { end: self.end + count, excess, ..self }
    }

    #[inline(always)]
    fn value(self, window: u64) -> i16 {
        let bits = window.wrapping_shr(self.end.wrapping_neg().into());
        (bits as u16).wrapping_sub(self.excess) as i16
    }
}

/// Two symbols in one register. The next look-up waits for the second's end, so that is lowest.
#[derive(Clone, Copy, Default)]
struct Pair(u64);

impl Pair {
    fn new(first: Symbol, second: Symbol) -> Self {
        let word = |own: Symbol| {
            u64::from(own.end) | u64::from(own.advance) << 8 | u64::from(own.excess) << 16
        };
        Self(word(first) << 32 | word(second))
    }

    /// Its second symbol only writes the first one again.
    fn alone(first: Symbol) -> Self {
        Self::new(first, Symbol { advance: 0, ..first })
    }

    #[inline(always)]
    fn symbols(self) -> [Symbol; 2] {
        let symbol = |word: u64| Symbol {
            end: word as u8,
            advance: (word >> 8) as u8,
            excess: (word >> 16) as u16,
        };
        [symbol(self.0 >> 32), symbol(self.0)]
    }
}

/// The codes of the coefficients after a block's first.
pub(super) struct RunCodes {
    pairs: [Pair; 1 << LOOKUP_BITS],
    all: Arc<HuffmanTable>,
}

impl RunCodes {
    pub fn new(all: Arc<HuffmanTable>) -> Self {
        const PREFIXES: usize = 1 << LOOKUP_BITS;
        // For each prefix, its symbol and how many bits tell that: the code, and the value's sign.
        let mut symbols = [(Symbol::default(), u8::MAX); PREFIXES];
        let mut prefix = 0;
        while prefix < PREFIXES {
            let window = (prefix as u64) << (64 - LOOKUP_BITS);
            let (run_and_size, code_bits) = all.lookup_fast((window >> 48) as u16);
            let telling = code_bits + u8::from(run_and_size & 15 > 0);
            if code_bits == 0 || telling > LOOKUP_BITS {
                prefix += 1;
                continue;
            }
            let alike = PREFIXES >> telling;
            let symbol = Symbol::of_run(window, code_bits, run_and_size);
            symbols[prefix..][..alike].fill((symbol, telling));
            prefix += alike;
        }
        let mut pairs = [Pair::default(); PREFIXES];
        for (prefix, (pair, &(first, _))) in pairs.iter_mut().zip(&symbols).enumerate() {
            let (second, telling) = symbols[(prefix << first.end) % PREFIXES];
            let left = LOOKUP_BITS.saturating_sub(first.end);
            *pair = if telling <= left {
                Pair::new(first, second.after(prefix as u64 >> left, first.end))
            } else {
                Pair::alone(first)
            };
        }
        Self { pairs, all }
    }

    #[cold]
    fn long_code(&self, bits: u64) -> Option<Pair> {
        let (run_and_size, code_bits) = self.all.lookup((bits >> 48) as u16).ok()?;
        Some(Pair::alone(Symbol::of_run(bits, code_bits, run_and_size)))
    }

    /// Gives each coefficient's place and value to `set`. `None` if a code is no table's.
    #[inline(always)]
    pub fn read(&self, bits: &mut Bits<'_>, mut set: impl FnMut(usize, i16)) -> Option<()> {
        let place = |index: usize| usize::from(PLACES[index % PLACES.len()]) % 64;
        let mut index = 0;
        let mut pair = self.pairs[(bits.left_over() >> (64 - LOOKUP_BITS)) as usize];
        loop {
            let window = bits.peek();
            if pair.0 == 0 {
                pair = self.long_code(window)?;
            }
            let [first, second] = pair.symbols();
            let first_index = index + usize::from(first.advance);
            if first_index >= LAST_COEFFICIENT {
                set(place(first_index), first.value(window));
                bits.consume(first.end);
                return Some(());
            }
            bits.consume(second.end);
            // Enough bits are left from the symbols before, so the look-up needn't wait for more.
            pair = self.pairs[(bits.left_over() >> (64 - LOOKUP_BITS)) as usize];
            index = first_index + usize::from(second.advance);
            set(place(first_index), first.value(window));
            set(place(index), second.value(window));
            if index >= LAST_COEFFICIENT {
                return Some(());
            }
        }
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
