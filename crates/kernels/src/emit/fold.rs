//! A chain that ends in a reduction, with the terms in the order of [`crate::steps::reduce`].

use keyfold_backend::DType;

use super::assembler::{Assembler, Vector, Width};
use super::block::{Block, Bundle, Op, member};
use super::chain::vectors_together;
use super::opcodes::{PICK_HALVES, SHUFFLE};
use super::walk::{Point, Points, Walk};
use crate::number::Number;
use crate::work::{Fold, GROUP, LINE_LANES, is_reduced_by_rows};

const OUTER: usize = 0;
const TERMS: usize = 1;
const INNER: usize = 2;

pub(super) fn emit(assembler: &mut Assembler, widest: Width, fold: &Fold) -> Option<()> {
    let [outer, len, inner] = fold.chain.shape[..] else { return None };
    // The portable kernel reads such an array in the order of its memory.
    if fold.chain.nodes.len() == 1 && is_reduced_by_rows(len, inner) {
        return None;
    }
    let views = (3, fold.chain.views().chain([&fold.result]));
    if inner == 1 && len >= LINE_LANES {
        let mut walk = Walk::new(assembler, Width::Ymm, views, 0)?;
        return walk.repeat(OUTER, [0, outer, 1], &mut |walk| fold.line(walk, len));
    }
    // When the lines are short, each line gets a lane.
    let (axis, count, blocks) = if inner == 1 { (OUTER, outer, 1) } else { (INNER, inner, outer) };
    let mut walk = Walk::new(assembler, widest.for_len(count), views, 0)?;
    let together = if fold.chain.nodes.len() == 1 && len <= GROUP { 8 } else { 4 };
    walk.repeat(OUTER, [0, blocks, 1], &mut |walk| {
        walk.pieces(axis, [count, together * walk.lanes()], &mut |walk, count| {
            let vectors = walk.line(&walk.point(&[]), axis, count);
            let totals = fold.accumulate(walk, &vectors, [len, 1], inner > 1)?;
            let mut block = Block::default();
            let totals = block.given(&totals);
            block.store(vectors.iter().map(|points| walk.locate(&fold.result, points)), &totals);
            block.assemble(walk.assembler, &[])
        })
    })
}

impl Block {
    pub fn given(&mut self, registers: &[Vector]) -> Bundle {
        registers.iter().map(|&register| self.push(Op::Given(register))).collect()
    }

    fn keep(&mut self, registers: &[Vector], values: &Bundle) {
        for (place, &register) in registers.iter().enumerate() {
            self.push(Op::Keep(register, member(values, place)));
        }
    }
}

impl Fold {
    fn dtype(&self) -> DType {
        self.result.dtype
    }

    fn identity(&self) -> u32 {
        match self.dtype() {
            DType::F32 => f32::identity(self.op).to_bits(),
            _ => i32::identity(self.op) as u32,
        }
    }

    /// Reduces `rows` rows of these `vectors`, `step` terms apart, and returns the registers that
    /// hold the results. With `grouped`, every [`GROUP`] rows are reduced apart and then added to a
    /// total.
    fn accumulate(
        &self,
        walk: &mut Walk,
        vectors: &[Points],
        [rows, step]: [usize; 2],
        grouped: bool,
    ) -> Option<Vec<Vector>> {
        // Adding a single group to the identity changes nothing.
        let sets = if grouped && rows > GROUP { 2 } else { 1 };
        let reserved: Vec<Vector> =
            walk.assembler.width.registers().take(sets * vectors.len()).collect();
        let (group, totals) = reserved.split_at(vectors.len());
        let start = |walk: &mut Walk, registers: &[Vector]| {
            let mut block = Block::default();
            let identity = block.word(self.identity());
            block.keep(registers, &identity);
            block.assemble(walk.assembler, &reserved)
        };
        start(walk, totals)?;
        let unrolled = if self.chain.nodes.len() <= 4 { 4 } else { 1 };
        walk.pieces(
            TERMS,
            [rows * step, if sets == 2 { GROUP } else { rows } * step],
            &mut |walk, terms| {
                start(walk, group)?;
                walk.pieces(TERMS, [terms, unrolled * step], &mut |walk, terms| {
                    let mut block = Block::default();
                    let mut sums = block.given(group);
                    for term in (0..terms).step_by(step) {
                        let values = self.terms(&mut block, walk, vectors, term, reserved.len())?;
                        sums = block.reduce(self.op, self.dtype(), &sums, &values)?;
                    }
                    block.keep(group, &sums);
                    block.assemble(walk.assembler, &reserved)
                })?;
                let mut block = Block::default();
                if sets == 2 {
                    let before = block.given(totals);
                    let group = block.given(group);
                    let after = block.reduce(self.op, self.dtype(), &before, &group)?;
                    block.keep(totals, &after);
                }
                block.assemble(walk.assembler, &reserved)
            },
        )?;
        Some(if sets == 2 { totals } else { group }.to_vec())
    }

    /// The values of the terms that are `term` positions after `vectors`. `in_use` registers are
    /// taken.
    fn terms(
        &self,
        block: &mut Block,
        walk: &Walk,
        vectors: &[Points],
        term: usize,
        in_use: usize,
    ) -> Option<Bundle> {
        let moved =
            |point: &Point| Point::from_slice(&[point[OUTER], point[TERMS] + term, point[INNER]]);
        let vectors: Vec<Points> =
            vectors.iter().map(|points| points.iter().map(moved).collect()).collect();
        let together =
            vectors_together(&self.chain, walk.assembler.width.registers().count() - in_use);
        let mut terms = Bundle::new();
        for vectors in vectors.chunks(together) {
            let values = block.chain(walk, &self.chain, vectors, None)?;
            terms.extend((0..vectors.len()).map(|place| member(&values[self.node], place)));
        }
        Some(terms)
    }

    /// Reduces one contiguous line of at least [`LINE_LANES`] terms.
    fn line(&self, walk: &mut Walk, len: usize) -> Option<()> {
        let origin = walk.point(&[]);
        let vectors = walk.line(&origin, TERMS, LINE_LANES);
        let lanes = self.accumulate(walk, &vectors, [len / LINE_LANES, LINE_LANES], true)?;

        let mut block = Block::default();
        let lanes = block.given(&lanes);
        let combine =
            |block: &mut Block, x: &Bundle, y: &Bundle| block.reduce(self.op, self.dtype(), x, y);
        let sixteen = combine(&mut block, &lanes[..2].into(), &lanes[2..].into())?;
        let mut total = combine(&mut block, &sixteen[..1].into(), &sixteen[1..].into())?;
        // The upper half of the lanes is folded onto the lower half: four lanes, then two, then
        // one.
        for (opcode, lanes) in [(PICK_HALVES, 0x01), (SHUFFLE, 0b11_10), (SHUFFLE, 0b01)] {
            let upper = block.binary_by(opcode, lanes, &total, &total);
            total = combine(&mut block, &total, &upper)?;
        }
        let first = [vec![origin]];
        for term in len - len % LINE_LANES..len {
            let value = self.terms(&mut block, walk, &first, term, 1)?;
            total = combine(&mut block, &total, &value)?;
        }
        block.store([walk.locate(&self.result, &first[0])], &total);
        block.assemble(walk.assembler, &[])
    }
}
