//! The greatest elements along an axis.

use keyfold_backend::{DType, Span};

use super::quantile::check_ordered;
use crate::axes::around;
use crate::dispatch::return_from_one_plan;
use crate::operand::integer_range;
use crate::{Array, Operand, Tree, keepdims, scan, stop_gradient, tree, where_};

/// Up to this many elements are found one at a time. For more, a sort is faster.
const MAX_ROUNDS: usize = 32;
/// Cutting the rows into blocks costs about as much as finding this many elements.
const ROUNDS_PER_NARROWING: usize = 4;
/// Blocks shorter than this would not leave out enough elements to repay finding their winners.
const MIN_BLOCK: usize = 4;

impl Array {
    /// The `k` greatest elements along the last axis in falling order, and their `i32` positions.
    /// For `[..., n]`, both are `[..., k]`.
    ///
    /// Of equal elements, the one at the lower position comes first. NaN is greater than every
    /// number, and 0 is greater than -0. For a small `k` it costs far less than a sort.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let (values, positions) = Array::from([3, 7, 1, 7]).top_k(3);
    /// assert_eq!(values, Array::from([7, 7, 3]));
    /// assert_eq!(positions, Array::from([1, 3, 0]));
    /// ```
    ///
    /// # Panics
    /// If `k` is greater than `n`.
    #[track_caller]
    pub fn top_k(&self, k: usize) -> (Self, Self) {
        return_from_one_plan!(Self::top_k, [self], k);
        check_ordered("top_k", self);
        let Some((&len, batch)) = self.shape().split_last() else {
            panic!("top_k: shape [] has no last axis; it needs at least a vector")
        };
        assert!(
            k <= len,
            "top_k: k is {k}, but it can be at most {len}, the last length of shape {:?}",
            self.shape()
        );
        let shape = [batch, &[k]].concat();
        if shape.contains(&0) {
            let values = self.along(batch.len(), Span::range(0, k));
            return (values, self.scalar_as(0, DType::I32).broadcast_to(shape));
        }
        let rows = self.reshape(&around(self.shape(), batch.len()..self.ndim())[..2]);
        let positions = position(&Candidates::among(&stop_gradient(&rows), k).best(k), len);
        (rows.pick_along(&positions, 1).reshape(&shape), positions.reshape(shape))
    }
}

/// Elements in a strict order along axis 1: the greater key wins, and of equal keys the lower
/// ticket.
#[derive(Tree)]
struct Candidates {
    /// The elements, with infinity for NaN.
    keys: Array,
    /// The elements' positions. A NaN or a positive zero has the axis's length subtracted, so that
    /// it wins against infinity or a negative zero.
    tickets: Array,
}

/// The ticket of an element that has been taken. It loses every tie.
const NO_TICKET: i32 = i32::MAX;

/// The positions that `tickets` stand for, along an axis of `len`.
fn position(tickets: &Array, len: usize) -> Array {
    where_(tickets.less(0), tickets + len, tickets)
}

impl Candidates {
    /// The `elements` that lie at these `positions` along an axis of `len`.
    fn new(elements: &Array, positions: &Array, len: usize) -> Self {
        if !elements.dtype().is_float() {
            let keys = match elements.dtype() {
                DType::Bool => elements.astype(DType::I32),
                _ => elements.clone(),
            };
            return Self { keys, tickets: positions.broadcast_to(elements.shape()) };
        }
        let wins_ties = elements.isnan() | (elements.equal(0) & (1 / elements).greater(0));
        Self {
            keys: where_(elements.isnan(), f64::INFINITY, elements),
            tickets: where_(wins_ties, positions - len, positions),
        }
    }

    fn least_key(&self) -> Operand {
        match self.keys.dtype() {
            dtype if dtype.is_float() => f64::NEG_INFINITY.into(),
            dtype => (integer_range(dtype).0 as i64).into(),
        }
    }

    /// The best candidate along axis 1, which keeps a length of 1.
    fn winner(&self) -> Self {
        let keys = self.keys.max_axis(keepdims(1));
        let tied = where_(self.keys.equal(&keys), &self.tickets, NO_TICKET);
        Self { keys, tickets: tied.min_axis(keepdims(1)) }
    }

    /// Candidates that include the best `k` of each row. Long rows are cut into blocks, and only the
    /// `k` blocks with the best winners are kept, with the few elements that fill no block.
    fn among(rows: &Array, k: usize) -> Self {
        let &[count, len] = rows.shape() else { unreachable!() };
        // This length makes the blocks as many as the candidates that are kept.
        let block = (len / k).isqrt();
        if k <= ROUNDS_PER_NARROWING || block < MIN_BLOCK {
            return Self::new(rows, &rows.positions(1), len);
        }
        let blocks = len / block;
        let covered = blocks * block;
        // A block's elements lie `blocks` apart, so that vectors search many blocks at once.
        let elements = rows.along(1, Span::range(0, covered)).reshape([count, block, blocks]);
        let positions = rows.iota(covered).reshape([block, blocks]);
        let winners = Self::new(&elements, &positions, len).winner();
        let winners = tree::map(&winners, |leaf| leaf.squeeze_axis(1));
        let firsts = position(&winners.best(k), len) % blocks;
        let inside = firsts.reshape([count, k, 1]) + rows.iota(block) * blocks;
        let rest = (rows.iota(len - covered) + covered).broadcast_to([count, len - covered]);
        let kept = Array::concatenate(&[&inside.reshape([count, k * block]), &rest], 1);
        Self::new(&rows.pick_along(&kept, 1), &kept, len)
    }

    /// The tickets, `[rows, k]`, of the best `k` candidates of each row in order.
    fn best(self, k: usize) -> Array {
        if k == 1 {
            return self.winner().tickets;
        }
        if k > MAX_ROUNDS {
            let by_ticket = self.tickets.argsort(1);
            let by_key = self.keys.pick_along(&by_ticket, 1).argsort_descending(1);
            let chosen = by_ticket.pick_along(&by_key.along(1, Span::range(0, k)), 1);
            return self.tickets.pick_along(&chosen, 1);
        }
        let rounds = self.keys.iota(k);
        let take_winner = |left: Self, _| {
            let ticket = left.winner().tickets;
            let is_taken = left.tickets.equal(&ticket);
            let keys = where_(&is_taken, left.least_key(), &left.keys);
            let tickets = where_(&is_taken, NO_TICKET, &left.tickets);
            (Self { keys, tickets }, ticket.squeeze_axis(1))
        };
        scan(self, rounds, take_winner).1.transpose()
    }
}
