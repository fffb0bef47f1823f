//! Sums of products, written in Einstein's notation.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use keyfold_backend::DType;

use crate::Array;
use crate::axes::listed;
use crate::dispatch::return_from_one_plan;
use crate::types::{Shape, Type, check_size};

impl Array {
    /// The product of the operands, summed over the letters that the output lacks.
    ///
    /// `subscripts` has a letter for each axis of each operand, and then `->` and the output's
    /// letters. `...` stands for an operand's remaining axes. Without `->`, the output is `...` and
    /// then the letters that occur once, in alphabetical order with capitals first. A letter that is
    /// repeated within an operand takes a diagonal, and an axis of length 1 broadcasts.
    ///
    /// The result has the operands' common type. They are multiplied in pairs by [`Self::matmul`],
    /// in a greedy order that keeps the intermediate results small.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([[1, 2], [3, 4]]);
    /// let v = Array::from([1, -1]);
    /// assert_eq!(Array::einsum("ij,jk->ik", &[&x, &x]), x.matmul(&x));
    /// assert_eq!(Array::einsum("ii", &[&x]), Array::from(5));
    /// assert_eq!(Array::einsum("...j, j -> ...", &[&x, &v]), Array::from([-1, -1]));
    /// ```
    #[track_caller]
    pub fn einsum(subscripts: &str, operands: &[impl Borrow<Self>]) -> Self {
        return_from_one_plan!(operands, subscripts.to_owned(), |traced| Self::einsum(
            subscripts, &traced
        ));
        let shapes: Vec<&[usize]> = operands.iter().map(|it| it.borrow().shape()).collect();
        let equation = match Equation::new(subscripts, &shapes) {
            Ok(equation) => equation,
            Err(problem) => panic!("einsum: in {subscripts:?}, {problem}"),
        };
        let dtype = operands.iter().map(|it| it.borrow().dtype()).fold(DType::Bool, DType::promote);
        let shape = equation.shape_of(&equation.output);
        check_size(&"einsum", &Type::new(dtype, &shape));

        // Half precision is rounded once, at the end.
        let working = if dtype.is_float() { dtype.promote(DType::F32) } else { dtype };
        let mut terms = Vec::new();
        for (operand, labels) in operands.iter().zip(&equation.inputs) {
            terms.push(Term::new(&operand.borrow().astype(working), labels));
        }
        for at in 0..terms.len() {
            let needed = equation.needed(&terms, [at, at]);
            terms[at] = terms[at].summed_except(&needed);
        }
        while let Some([left, right]) = equation.cheapest_pair(&terms) {
            let needed = equation.needed(&terms, [left, right]);
            let right = terms.remove(right);
            terms[left] = equation.contract(&terms[left], &right, &needed);
        }
        terms[0].arranged(&equation.output, &shape).astype(dtype)
    }
}

/// The name of an axis.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// An axis of `...`, counted back from its last axis, which is -1.
    Ellipsis(isize),
    Letter(char),
}

/// The letters that are written for one array.
struct Subscript {
    letters: Vec<char>,
    /// How many letters come before `...`, if it is there.
    ellipsis: Option<usize>,
}

impl Subscript {
    fn parse(text: &str) -> Result<Self, String> {
        let ellipsis = text.split_once("...").map(|(before, _)| before.chars().count());
        let letters: Vec<char> = text.replacen("...", "", 1).chars().collect();
        match letters.iter().find(|letter| !letter.is_alphabetic()) {
            Some(other) => Err(format!(
                "there is no place for {other:?}; an array takes letters and at most one `...`"
            )),
            None => Ok(Self { letters, ellipsis }),
        }
    }

    /// The labels, where `...` stands for `unnamed` axes.
    fn labels(&self, unnamed: usize) -> Vec<Label> {
        let mut labels: Vec<Label> = self.letters.iter().copied().map(Label::Letter).collect();
        if let Some(at) = self.ellipsis {
            labels.splice(at..at, (-(unnamed as isize)..0).map(Label::Ellipsis));
        }
        labels
    }
}

/// Subscripts that have been checked against the operands' shapes.
struct Equation {
    inputs: Vec<Vec<Label>>,
    output: Vec<Label>,
    /// The length of each label's axes, after broadcasting.
    lengths: BTreeMap<Label, usize>,
}

impl Equation {
    fn new(subscripts: &str, shapes: &[&[usize]]) -> Result<Self, String> {
        let text: String = subscripts.split_whitespace().collect();
        let (operands, output) = match text.split_once("->") {
            Some((operands, output)) => (operands, Some(output)),
            None => (&text[..], None),
        };
        let operands: Vec<&str> = operands.split(',').collect();
        if operands.len() != shapes.len() {
            return Err(format!(
                "there are subscripts for {} operands, so it takes as many arrays, not {}",
                operands.len(),
                shapes.len()
            ));
        }
        let mut inputs = Vec::new();
        for (text, shape) in operands.iter().zip(shapes) {
            let subscript = Subscript::parse(text)?;
            let labels = subscript.labels(shape.len().saturating_sub(subscript.letters.len()));
            if labels.len() != shape.len() {
                return Err(format!(
                    "{text:?} does not fit shape {shape:?}; write a letter for each axis, or `...` \
                     for the remaining axes"
                ));
            }
            inputs.push(labels);
        }
        let lengths = lengths_of(&inputs, shapes)?;
        let output = match output {
            Some(text) => explicit_output(text, &lengths)?,
            None => implicit_output(&inputs, &lengths),
        };
        Ok(Self { inputs, output, lengths })
    }

    fn shape_of(&self, labels: &[Label]) -> Shape {
        labels.iter().map(|label| self.lengths[label]).collect()
    }

    /// The number of elements along `labels`. It saturates, since a pair of terms that is only
    /// being considered may have an enormous product.
    fn size_of(&self, labels: &[Label]) -> usize {
        self.shape_of(labels).into_iter().fold(1, usize::saturating_mul)
    }

    /// The labels of the output and of all terms except `pair`. These cannot be summed over yet.
    fn needed(&self, terms: &[Term], pair: [usize; 2]) -> Vec<Label> {
        let others = (0..terms.len()).filter(|at| !pair.contains(at));
        others.flat_map(|at| &terms[at].labels).chain(&self.output).copied().collect()
    }

    /// The two terms whose product frees the most memory, and of those the pair with the fewest
    /// multiplications. An outer product comes last. The result is `None` if one term is left.
    fn cheapest_pair(&self, terms: &[Term]) -> Option<[usize; 2]> {
        let pairs = (0..terms.len()).flat_map(|right| (0..right).map(move |left| [left, right]));
        pairs.min_by_key(|&pair| {
            let [left, right] = pair.map(|at| &terms[at]);
            let (shared, right_only) = partition(&right.labels, &left.labels);
            let all = [&left.labels[..], &right_only].concat();
            let (kept, _) = partition(&all, &self.needed(terms, pair));
            let freed = left.array.size() + right.array.size();
            (shared.is_empty(), self.size_of(&kept) as i128 - freed as i128, self.size_of(&all))
        })
    }

    /// The product of two terms, summed over the labels that they share and that are not `needed`.
    #[track_caller]
    fn contract(&self, left: &Term, right: &Term, needed: &[Label]) -> Term {
        let (shared, rows) = partition(&left.labels, &right.labels);
        let (_, columns) = partition(&right.labels, &left.labels);
        let (batch, inner) = partition(&shared, needed);
        let [count, m, k, n] = [&batch, &rows, &inner, &columns].map(|it| self.size_of(it));
        let labels = [&batch[..], &rows, &columns].concat();
        let shape = self.shape_of(&labels);
        check_size(&"einsum", &Type::new(left.array.dtype(), &shape));

        let x = left.arranged(&[&batch[..], &rows, &inner].concat(), &[count, m, k]);
        let y = right.arranged(&[&batch[..], &inner, &columns].concat(), &[count, k, n]);
        let product = if inner.is_empty() { x * y } else { x.matmul(&y) };
        Term { array: product.reshape(shape), labels }
    }
}

/// The `labels` that are among `others`, and the remaining labels.
fn partition(labels: &[Label], others: &[Label]) -> (Vec<Label>, Vec<Label>) {
    labels.iter().partition(|label| others.contains(label))
}

fn lengths_of(
    inputs: &[Vec<Label>],
    shapes: &[&[usize]],
) -> Result<BTreeMap<Label, usize>, String> {
    let mut lengths = BTreeMap::new();
    for (labels, shape) in inputs.iter().zip(shapes) {
        for (axis, (&label, &len)) in labels.iter().zip(*shape).enumerate() {
            let name = || match label {
                Label::Letter(letter) => format!("`{letter}`"),
                Label::Ellipsis(_) => "an axis of `...`".into(),
            };
            if (0..axis).any(|earlier| labels[earlier] == label && shape[earlier] != len) {
                return Err(format!(
                    "{} takes a diagonal of shape {shape:?}, so its axes must have one length",
                    name()
                ));
            }
            let common = lengths.entry(label).or_insert(1);
            if *common == 1 {
                *common = len;
            } else if len != 1 && len != *common {
                return Err(format!(
                    "{} has lengths {common} and {len} in shapes {}; they must be equal, or 1",
                    name(),
                    listed(shapes)
                ));
            }
        }
    }
    Ok(lengths)
}

fn explicit_output(text: &str, lengths: &BTreeMap<Label, usize>) -> Result<Vec<Label>, String> {
    let subscript = Subscript::parse(text)?;
    for (at, letter) in subscript.letters.iter().enumerate() {
        if !lengths.contains_key(&Label::Letter(*letter)) {
            return Err(format!("the output has `{letter}`, but there is no operand with it"));
        }
        if subscript.letters[..at].contains(letter) {
            return Err(format!("there is no place for a second `{letter}` in the output"));
        }
    }
    Ok(subscript.labels(lengths.keys().filter(|it| matches!(it, Label::Ellipsis(_))).count()))
}

fn implicit_output(inputs: &[Vec<Label>], lengths: &BTreeMap<Label, usize>) -> Vec<Label> {
    let is_kept = |label: &Label| {
        matches!(label, Label::Ellipsis(_))
            || inputs.iter().flatten().filter(|&other| other == label).count() == 1
    };
    lengths.keys().copied().filter(is_kept).collect()
}

/// An array with a different label for each axis, and with no axis of length 1.
struct Term {
    array: Array,
    labels: Vec<Label>,
}

impl Term {
    /// Takes the operand's diagonals. An axis of length 1 is dropped, which is how it broadcasts.
    fn new(operand: &Array, labels: &[Label]) -> Self {
        let long = labels.iter().zip(operand.shape()).filter(|(_, len)| **len != 1);
        let mut labels: Vec<Label> = long.map(|(&label, _)| label).collect();
        let mut array = operand.squeeze();
        while let Some([first, second]) = repeated(&labels) {
            array = array.moveaxis(second, -1).moveaxis(first, -1).diagonals();
            labels.remove(second);
            labels[first..].rotate_left(1);
        }
        Self { array, labels }
    }

    fn axes_of(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn summed_except(&self, needed: &[Label]) -> Self {
        let (labels, summed) = partition(&self.labels, needed);
        let array = match summed.is_empty() {
            true => self.array.clone(),
            false => self.array.sum_axis(self.axes_of(&summed)).astype(self.array.dtype()),
        };
        Self { array, labels }
    }

    /// The array with its axes in the order of `labels`, reshaped to `shape`.
    fn arranged(&self, labels: &[Label], shape: &[usize]) -> Array {
        self.array.permute_dims(self.axes_of(labels)).reshape(shape)
    }
}

/// The positions of two equal labels, in rising order.
fn repeated(labels: &[Label]) -> Option<[usize; 2]> {
    (0..labels.len()).find_map(|second| {
        let first = labels[..second].iter().position(|&label| label == labels[second])?;
        Some([first, second])
    })
}
