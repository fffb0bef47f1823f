//! Loads and stores a vector's lanes at any addresses, without touching any other byte.

use iced_x86::{Code, Instruction, MemoryOperand, Register};
use smallvec::SmallVec;

use super::assembler::{Assembler, SPARE, Source, Vector, Width, xmm};
use super::opcodes::{BROADCAST, EXTRACT_QUAD, INSERT_QUAD, LOAD, STORE, WIDEN_BYTES};
use crate::view::Slot;

/// The addresses of a vector's first lanes. A load leaves harmless numbers in the remaining lanes.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Lanes {
    pub base: Base,
    /// The register that holds an offset from the base, in elements, or `Register::None`.
    pub cursor: Register,
    /// The bytes in an element: 4, or 1 for a byte that is widened to a word.
    pub size: usize,
    /// Each lane's offset, in elements.
    pub offsets: SmallVec<[i32; 16]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Base {
    Register(Register),
    /// A slot without a register, whose pointer is fetched at every access.
    Slot(Slot),
}

fn are_consecutive(offsets: &[i32]) -> bool {
    offsets.windows(2).all(|pair| pair[1] == pair[0] + 1)
}

impl Lanes {
    /// Whether the lanes are a complete contiguous vector, which an instruction can read directly.
    pub fn is_full_vector(&self, width: Width) -> bool {
        self.size == 4 && self.offsets.len() == width.lanes() && are_consecutive(&self.offsets)
    }

    /// Whether the lanes are groups of four words that each lie `stride` apart.
    pub fn has_quads_with_stride(&self, stride: i32) -> bool {
        let is_spread =
            |quad: &[i32]| quad.len() == 4 && quad.is_sorted_by(|x, y| *y == x + stride);
        self.size == 4 && self.offsets.chunks(4).all(is_spread)
    }

    /// For each group of four lanes, the four consecutive words from `skipped` after its first.
    pub fn quads_after(&self, skipped: i32) -> Self {
        let quads = self.offsets.chunks(4).flat_map(|quad| (quad[0] + skipped..).take(4));
        Self { offsets: quads.collect(), ..*self }
    }

    pub fn is_uniform(&self) -> bool {
        self.offsets.iter().all(|&offset| offset == self.offsets[0])
    }
}

impl Assembler {
    /// Returns a function from an offset to its address. It is valid until the next call of
    /// `locate`.
    fn locate(&mut self, lanes: &Lanes) -> impl Fn(i32) -> MemoryOperand + use<> {
        let base = match lanes.base {
            Base::Register(register) => register,
            Base::Slot(slot) => {
                self.load_pointer(Register::RAX, slot);
                Register::RAX
            }
        };
        let Lanes { cursor, size, .. } = *lanes;
        let scale = if cursor == Register::None { 1 } else { size as u32 };
        move |offset| {
            let bytes = i64::from(offset) * size as i64;
            MemoryOperand::with_base_index_scale_displ_size(
                base,
                cursor,
                scale,
                bytes,
                u32::from(bytes != 0),
            )
        }
    }

    /// The address of the first lane.
    pub fn address_of(&mut self, lanes: &Lanes) -> MemoryOperand {
        self.locate(lanes)(lanes.offsets[0])
    }

    /// Prefetches the first lane's cache line into the second-level cache. The address need not be
    /// valid.
    pub fn prefetch(&mut self, lanes: &Lanes) {
        let address = self.address_of(lanes);
        self.put(Instruction::with1(Code::Prefetcht1_m8, address));
    }

    pub fn load(&mut self, to: Vector, lanes: &Lanes) {
        let at = self.locate(lanes);
        let offsets = &lanes.offsets[..];
        let first = Source::Memory(at(offsets[0]));
        if lanes.size == 1 {
            return self.load_bytes(to, lanes, at);
        } else if lanes.is_uniform() {
            return self.unary(BROADCAST, to, first, None);
        } else if lanes.is_full_vector(self.width) {
            return self.copy(to, first);
        } else if self.width == Width::Zmm && are_consecutive(offsets) {
            let mask = self.mask_of(offsets.len());
            let load = Instruction::with2(self.code(LOAD), self.vector(to), at(offsets[0]));
            return self.put_masked(load, mask, true);
        }
        // The short forms of instructions reach only the first 16 registers.
        let insert = self.code(INSERT_QUAD);
        let vector = self.vector(to);
        for (quad, offsets) in (0u32..).zip(offsets.chunks(4)) {
            if quad == 0 {
                let direct = to.min(SPARE);
                self.load_quad(direct, offsets, &at);
                self.copy(to, Source::Register(direct));
            } else if offsets.len() == 4 && are_consecutive(offsets) {
                self.put(Instruction::with4(insert, vector, vector, at(offsets[0]), quad));
            } else {
                self.load_quad(SPARE, offsets, &at);
                self.put(Instruction::with4(insert, vector, vector, xmm(SPARE), quad));
            }
        }
    }

    /// Loads up to four words, and clears the lanes after them.
    fn load_quad(&mut self, to: Vector, offsets: &[i32], at: impl Fn(i32) -> MemoryOperand) {
        let (code, done) = match offsets {
            [_, _, _, _] if are_consecutive(offsets) => (Code::VEX_Vmovups_xmm_xmmm128, 4),
            [first, second, ..] if *second == first + 1 => (Code::VEX_Vmovsd_xmm_m64, 2),
            _ => (Code::VEX_Vmovss_xmm_m32, 1),
        };
        self.put(Instruction::with2(code, xmm(to), at(offsets[0])));
        for (lane, &offset) in (0u32..).zip(offsets).skip(done) {
            let code = Code::VEX_Vinsertps_xmm_xmm_xmmm32_imm8;
            self.put(Instruction::with4(code, xmm(to), xmm(to), at(offset), lane << 4));
        }
    }

    fn load_bytes(&mut self, to: Vector, lanes: &Lanes, at: impl Fn(i32) -> MemoryOperand) {
        let offsets = &lanes.offsets[..];
        let spare = xmm(SPARE);
        if offsets.len() == self.width.lanes() && are_consecutive(offsets) {
            return self.unary(WIDEN_BYTES, to, Source::Memory(at(offsets[0])), None);
        }
        if lanes.is_uniform() {
            self.put(Instruction::with2(Code::VEX_Vpbroadcastb_xmm_xmmm8, spare, at(offsets[0])));
        } else {
            self.clear(SPARE);
            for (quad, offsets) in (0u32..).zip(offsets.chunks(4)) {
                if offsets.len() == 4 && are_consecutive(offsets) {
                    let code = Code::VEX_Vpinsrd_xmm_xmm_rm32_imm8;
                    self.put(Instruction::with4(code, spare, spare, at(offsets[0]), quad));
                    continue;
                }
                for (lane, &offset) in (4 * quad..).zip(offsets) {
                    let code = Code::VEX_Vpinsrb_xmm_xmm_r32m8_imm8;
                    self.put(Instruction::with4(code, spare, spare, at(offset), lane));
                }
            }
        }
        self.put(Instruction::with2(self.code(WIDEN_BYTES), self.vector(to), spare));
    }

    /// When it stores bytes, each lane's upper three bytes must be 0.
    pub fn store(&mut self, lanes: &Lanes, from: Vector) {
        let at = self.locate(lanes);
        let offsets = &lanes.offsets[..];
        if lanes.size == 1 {
            return self.store_bytes(offsets, from, at);
        } else if lanes.is_full_vector(self.width) {
            return self.store_vector(at(offsets[0]), from);
        } else if self.width == Width::Zmm && are_consecutive(offsets) {
            let mask = self.mask_of(offsets.len());
            let store = Instruction::with2(self.code(STORE), at(offsets[0]), self.vector(from));
            return self.put_masked(store, mask, false);
        }
        for (quad, offsets) in (0u32..).zip(offsets.chunks(4)) {
            let own = xmm(if quad == 0 { from.min(SPARE) } else { SPARE });
            if own == xmm(SPARE) {
                self.put(Instruction::with3(self.code(EXTRACT_QUAD), own, self.vector(from), quad));
            }
            let (code, done) = match offsets {
                [_, _, _, _] if are_consecutive(offsets) => (Code::VEX_Vmovups_xmmm128_xmm, 4),
                [first, second, ..] if *second == first + 1 => (Code::VEX_Vmovsd_m64_xmm, 2),
                _ => (Code::VEX_Vmovss_m32_xmm, 1),
            };
            self.put(Instruction::with2(code, at(offsets[0]), own));
            for (lane, &offset) in (0u32..).zip(offsets).skip(done) {
                self.put(Instruction::with3(
                    Code::VEX_Vextractps_rm32_xmm_imm8,
                    at(offset),
                    own,
                    lane,
                ));
            }
        }
    }

    fn store_bytes(&mut self, offsets: &[i32], from: Vector, at: impl Fn(i32) -> MemoryOperand) {
        let spare = xmm(SPARE);
        if self.width == Width::Zmm {
            self.put(Instruction::with2(
                Code::EVEX_Vpmovdb_xmmm128_k1z_zmm,
                spare,
                self.vector(from),
            ));
        } else {
            self.put(Instruction::with3(self.code(EXTRACT_QUAD), spare, self.vector(from), 1u32));
            self.put(Instruction::with3(
                Code::VEX_Vpackssdw_xmm_xmm_xmmm128,
                spare,
                xmm(from),
                spare,
            ));
            self.put(Instruction::with3(Code::VEX_Vpackuswb_xmm_xmm_xmmm128, spare, spare, spare));
        }
        let mut done = 0;
        while done < offsets.len() {
            let fits = |len: usize| {
                done % len == 0 && offsets.get(done..done + len).is_some_and(are_consecutive)
            };
            let (code, len) = match () {
                () if fits(8) => (Code::VEX_Vpextrq_rm64_xmm_imm8, 8),
                () if fits(4) => (Code::VEX_Vpextrd_rm32_xmm_imm8, 4),
                () => (Code::VEX_Vpextrb_r32m8_xmm_imm8, 1),
            };
            self.put(Instruction::with3(code, at(offsets[done]), spare, (done / len) as u32));
            done += len;
        }
    }

    /// A mask register with the first `lanes` set.
    fn mask_of(&mut self, lanes: usize) -> Register {
        let bits = self.constant((1 << lanes) - 1);
        self.put(Instruction::with2(Code::VEX_Kmovw_kr_km16, Register::K2, bits));
        Register::K2
    }
}
