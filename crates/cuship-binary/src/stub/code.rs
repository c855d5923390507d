//! Putting machine code together, for both processors.

use crate::Cpu;

/// What each entry is padded to.
pub(super) const ENTRY_SIZE: usize = 32;

/// Addresses are offsets in the file, which is loaded in one piece with the code.
pub(super) struct Code {
    pub cpu: Cpu,
    /// Where `bytes` will be.
    pub start: usize,
    pub bytes: Vec<u8>,
}

impl Code {
    pub(super) fn at(start: usize, cpu: Cpu) -> Self {
        Self {
            cpu,
            start,
            bytes: Vec::new(),
        }
    }

    pub(super) fn here(&self) -> usize {
        self.start + self.bytes.len()
    }

    /// Adds zeros up to an address that is a multiple of `size`, and returns that.
    pub(super) fn align(&mut self, size: usize) -> usize {
        self.bytes
            .resize(self.here().next_multiple_of(size) - self.start, 0);
        self.here()
    }

    pub(super) fn jump(&mut self, target: usize) {
        const DISTANCE_BITS: u32 = 0x03ff_ffff;
        if self.cpu == Cpu::Aarch64 {
            let distance = (target.wrapping_sub(self.here()) >> 2) as u32;
            self.words(&[0x1400_0000 | (distance & DISTANCE_BITS)]); // b target
        } else {
            self.with_distance(&[0xe9], target); // jmp target
        }
    }

    /// aarch64's `adrp` and `add`, which put an address in a register.
    pub(super) fn load_address(&mut self, register: u32, address: usize) {
        let pages = (address >> 12).wrapping_sub(self.here() >> 12) as u32;
        self.words(&[
            0x9000_0000 | (pages & 3) << 29 | (pages >> 2 & 0x7_ffff) << 5 | register,
            0x9100_0000 | (address as u32 & 0xfff) << 10 | register << 5 | register,
        ]);
    }

    /// An x86-64 instruction that ends in the distance from its end to `target`.
    pub(super) fn with_distance(&mut self, opcode: &[u8], target: usize) {
        self.bytes.extend(opcode);
        self.words(&[target.wrapping_sub(self.here() + size_of::<u32>()) as u32]);
    }

    pub(super) fn words(&mut self, words: &[u32]) {
        self.bytes
            .extend(words.iter().flat_map(|word| word.to_le_bytes()));
    }
}

/// aarch64's `mov` of a 16-bit number.
pub(super) fn mov(register: u32, number: u32) -> u32 {
    0xd280_0000 | number << 5 | register
}
