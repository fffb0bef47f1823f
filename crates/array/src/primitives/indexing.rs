//! Reading and writing rows by index, which all indexing with arrays comes down to.
//!
//! A table is `[batch, rows, width]`, its indices are `i32` of `[batch, count]`, and the rows read
//! or written are `[batch, count, width]`.

use keyfold_backend::{DType, Reduction};

use super::{Backward, Batched, Rules, bind, bind_all, check_real};
use crate::types::Type;
use crate::{Array, where_};

/// Applies `primitive` with the batch axis of `vmap` merged into the primitive's own batch axis.
fn folded(primitive: super::Primitive, inputs: &[Batched], size: usize) -> Vec<Array> {
    let own = inputs[0].shape()[0];
    let fold =
        |input: &Batched| input.mapped(size).reshape([&[size * own], &input.shape()[1..]].concat());
    let result = bind_all(primitive, inputs.iter().map(fold).collect()).swap_remove(0);
    vec![result.reshape([&[size, own], &result.shape()[1..]].concat())]
}

/// Reads rows of a table. An index out of range reads the nearest row, and gives it no gradient.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Gather;

impl Rules for Gather {
    fn name(&self) -> String {
        "gather".into()
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        let table = inputs[0];
        let indices = inputs[1];
        Ok(vec![Type::new(table.dtype, &[table.shape[0], indices.shape[1], table.shape[2]])])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        let [table, indices] = backward.inputs else { unreachable!() };
        backward.each(|_, cotangent| {
            bind(
                Scatter(Some(Reduction::Sum)),
                [table.zeros_like(), indices.clone(), cotangent.clone()],
            )
        })
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        let [table, indices] = inputs else { unreachable!() };
        if table.is_mapped {
            return folded(Self.into(), inputs, size);
        }
        // A shared table is read once with all the indices, instead of being repeated.
        let own = indices.shape()[0];
        let count = indices.shape()[1];
        let width = table.shape()[2];
        let all = indices.array.swapaxes(0, 1).reshape([own, size * count]);
        vec![
            bind(Self, [table.array.clone(), all])
                .reshape([own, size, count, width])
                .swapaxes(0, 1),
        ]
    }
}

/// Writes rows to a table, or combines them with it, in order. An index out of range is skipped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scatter(pub Option<Reduction>);

impl Rules for Scatter {
    fn name(&self) -> String {
        "scatter".into()
    }

    fn details(&self) -> Option<String> {
        self.0.map(|op| format!("{op:?}").to_lowercase())
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        if matches!(self.0, Some(Reduction::Max | Reduction::Min)) {
            check_real(inputs[0])?;
        }
        Ok(vec![inputs[0].clone()])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        let [table, indices, updates] = backward.inputs else { unreachable!() };
        let result = &backward.outputs[0];
        let [batch, rows, _] = *table.shape() else { unreachable!() };
        let write = |op, table: Array, rows: Array| bind(Self(op), [table, indices.clone(), rows]);
        let read = |table: &Array| bind(Gather, [table.clone(), indices.clone()]);
        let count = |table: Array, marks: Array| {
            write(Some(Reduction::Sum), table, marks.astype(updates.dtype()))
        };
        backward.each(|index, cotangent| {
            if index == 2 && rows == 0 {
                return updates.zeros_like();
            }
            let share = match (self.0, index) {
                (None, 0) => write(None, cotangent.clone(), updates.zeros_like()),
                // Of several writes to one row, only the last is seen.
                (None, _) => {
                    let order = indices.positions(1).broadcast_to(indices.shape()).expand_dims(2);
                    let last =
                        write(None, Array::zeros_as([batch, rows, 1], DType::I32), order.clone());
                    where_(read(&last).equal(order), read(cotangent), 0)
                }
                (Some(Reduction::Sum), 0) => cotangent.clone(),
                (Some(Reduction::Sum), _) => read(cotangent),
                (Some(Reduction::Prod), 0) => write(self.0, cotangent.clone(), updates.clone()),
                (Some(Reduction::Prod), _) => {
                    let product = |factors| read(&write(self.0, table.ones_like(), factors));
                    let total = |terms| read(&count(table.zeros_like(), terms));
                    read(&(cotangent * table)) * product_of_others(updates, product, total)
                }
                // All elements that tie for the result share its cotangent.
                (Some(Reduction::Max | Reduction::Min), _) => {
                    let kept = table.equal(result);
                    let won = if rows == 0 {
                        updates.equal(updates)
                    } else {
                        updates.equal(read(result))
                    };
                    let share = cotangent / count(kept.astype(table.dtype()), won.clone());
                    if index == 0 { where_(kept, share, 0) } else { where_(won, read(&share), 0) }
                }
            };
            match index {
                0 => share,
                _ => {
                    where_((indices.greater_equal(0) & indices.less(rows)).expand_dims(2), share, 0)
                }
            }
        })
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        folded(self.clone().into(), inputs, size)
    }
}

/// For each factor, the product of the others in its group, without dividing by a zero. `product`
/// and `total` give each element the product and the sum of its group.
fn product_of_others(
    factors: &Array,
    product: impl Fn(Array) -> Array,
    total: impl Fn(Array) -> Array,
) -> Array {
    let is_zero = factors.equal(0);
    let nonzero = where_(&is_zero, 1, factors);
    let zeros = where_(&is_zero, factors, 0);
    let flags = is_zero.astype(factors.dtype());
    let other_zeros = total(flags.clone()) - flags;
    // A lone zero among the others stays a factor, so that second derivatives are right.
    let lone_zero = where_(other_zeros.equal(1), total(zeros.clone()) - zeros, 0);
    product(nonzero.clone()) / nonzero * where_(other_zeros.equal(0), 1, lone_zero)
}
