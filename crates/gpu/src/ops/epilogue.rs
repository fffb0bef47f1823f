//! The end of a product's kernel, which turns sums into results while they are in registers.

use super::map::each;
use crate::View;
use crate::code::{Kernel, Value};

/// How many sums wait for their operands at once. More would need too many registers.
const AT_ONCE: usize = 32;

/// A function from the words of some inputs to the words of some outputs.
pub(super) type Body<'a> = &'a dyn for<'k> Fn(&[Value<'k>]) -> Vec<Value<'k>>;

/// An elementwise function of a product. All views have the product's shape, `[batch, m, n]`.
pub(super) struct Epilogue<'a> {
    /// The operands of `body`. `None` stands for the sum.
    pub inputs: Vec<Option<View>>,
    pub outputs: Vec<View>,
    pub body: Body<'a>,
}

/// A finished element of a product.
pub(super) struct Sum<'k> {
    pub word: Value<'k>,
    /// The coordinates, which are always in range and so can be read.
    pub at: [Value<'k>; 3],
    /// Whether the thread may write the element, unless that is certain.
    pub exists: Option<Value<'k>>,
}

impl Epilogue<'_> {
    /// The epilogue that only stores the sums in `result`.
    pub fn storing(result: &View) -> Self {
        Self { inputs: vec![None], outputs: vec![result.clone()], body: &|words| words.to_vec() }
    }

    /// The same epilogue for the transposed product.
    pub fn transposed(&self) -> Self {
        let turn = |view: &View| view.transpose(&[0, 2, 1]);
        Self {
            inputs: self.inputs.iter().map(|input| input.as_ref().map(turn)).collect(),
            outputs: self.outputs.iter().map(turn).collect(),
            body: self.body,
        }
    }

    /// Adds the code that writes the results for one thread's `sums`.
    pub fn finish<'k>(&self, kernel: &'k Kernel, sums: &[Sum<'k>]) {
        let open = |view| kernel.open(view);
        let inputs = Vec::from_iter(self.inputs.iter().map(|input| input.as_ref().map(open)));
        let outputs = Vec::from_iter(self.outputs.iter().map(open));
        for sums in sums.chunks(AT_ONCE) {
            let operands_of = |sum: &Sum<'k>| -> Vec<Value<'k>> {
                let words = inputs.iter().map(|input| input.as_ref().map(|it| it.read(&sum.at)));
                words.map(|word| word.unwrap_or(sum.word)).collect()
            };
            let operands = Vec::from_iter(sums.iter().map(operands_of));
            for (sum, operands) in sums.iter().zip(operands) {
                let results = outputs.iter().zip((self.body)(&operands));
                kernel.guard(sum.exists, || results.for_each(|(to, word)| to.write(&sum.at, word)));
            }
        }
    }

    /// Records the epilogue as a kernel of its own, for `sums` that are in memory.
    pub fn apply_to(&self, sums: &View) {
        let inputs = self.inputs.iter().map(|input| input.as_ref().unwrap_or(sums));
        each(&Vec::from_iter(inputs), &Vec::from_iter(&self.outputs), self.body);
    }
}
