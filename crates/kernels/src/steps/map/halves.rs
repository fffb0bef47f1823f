//! Computes half precision in `f32`. Each operation still rounds its result to half precision.

use keyfold_backend::{DType, Elementwise};

use super::assemble::{dtype_of, result_types};
use super::{Instruction, Keep, Operand};

const WIDEN: Elementwise = Elementwise::Cast(DType::F32);

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// The same chain, in which halves are only selected, and cast to and from `f32`.
pub(super) fn through_floats(chain: Vec<Instruction>) -> Vec<Instruction> {
    let dtypes = result_types(&chain);
    let mut operands = chain.iter().flat_map(|instruction| &instruction.operands);
    if !dtypes.iter().copied().any(is_half) && !operands.any(|it| is_half(dtype_of(it, &dtypes))) {
        return chain;
    }
    // A chain's own casts stay apart, since each may be kept.
    let widens_by_itself = chain.iter().any(|it| it.op == WIDEN && it.keep != Keep::No);
    let mut widened: Vec<Instruction> = Vec::new();
    let mut push = |op, operands| {
        // An operand that is read twice is widened once.
        let is_same = |old: &Instruction| old.op == op && old.operands == operands;
        let is_shared = op == WIDEN && !widens_by_itself;
        if let Some(at) = is_shared.then(|| widened.iter().position(is_same)).flatten() {
            return Operand::Result(at);
        }
        widened.push(Instruction { op, operands, keep: Keep::No });
        Operand::Result(widened.len() - 1)
    };
    // Each instruction's result in the new chain, and whether it is kept.
    let mut results: Vec<(Operand, Keep)> = Vec::new();
    for (Instruction { op, operands, keep }, &dtype) in chain.into_iter().zip(&dtypes) {
        let is_narrowing = matches!(op, Elementwise::Cast(_))
            && (is_half(dtype_of(&operands[0], &dtypes))
                || dtype_of(&operands[0], &dtypes) == DType::F32);
        let operand = |old: Operand| {
            let is_widened =
                is_half(dtype_of(&old, &dtypes)) && op != Elementwise::Select && op != WIDEN;
            let new = match old {
                Operand::Result(at) => results[at].0.clone(),
                view => view,
            };
            if is_widened { push(WIDEN, vec![new]) } else { new }
        };
        let operands = operands.into_iter().map(operand).collect();
        let result = match op {
            _ if !is_half(dtype) || op == Elementwise::Select || is_narrowing => push(op, operands),
            _ => {
                let wide = push(if let Elementwise::Cast(_) = op { WIDEN } else { op }, operands);
                push(Elementwise::Cast(dtype), vec![wide])
            }
        };
        results.push((result, keep));
    }
    for (result, keep) in results {
        let Operand::Result(at) = result else { unreachable!("each is an instruction's result") };
        widened[at].keep = keep;
    }
    widened
}
