//! Writing the body of a C function: its arrays, and loops over them.

use std::fmt::Display;
use std::rc::Rc;

use keyfold_backend::{Buffer, DType, Scalar, Span};

use super::functions::Functions;
use crate::types::Type;

/// The name of `dtype` in C. [`has_type`] must hold for it.
pub(super) fn c_type(dtype: DType) -> String {
    match dtype {
        DType::Bool => "bool".into(),
        DType::F32 => "float".into(),
        _ => format!("{}int{}_t", if dtype.is_unsigned() { "u" } else { "" }, 8 * dtype.size()),
    }
}

/// Whether an export can use `dtype`. Floats other than `f32` would need more of the maths library.
pub(super) fn has_type(dtype: DType) -> bool {
    dtype == DType::F32 || !dtype.is_inexact()
}

pub(super) fn float(value: f32) -> String {
    match value {
        _ if value.is_nan() => "NAN".into(),
        f32::INFINITY => "INFINITY".into(),
        f32::NEG_INFINITY => "-INFINITY".into(),
        _ => format!("{value:?}f"),
    }
}

fn literal(value: Scalar) -> String {
    match value {
        Scalar::Float(value) => float(value as f32),
        Scalar::Signed(i64::MIN) => "INT64_MIN".into(),
        Scalar::Unsigned(value) => format!("{value}u"),
        _ => value.to_string(),
    }
}

/// The literal for `value` converted to `dtype`.
pub(super) fn converted(value: f64, dtype: DType) -> String {
    literal(Buffer::from_fn(dtype, 1, |_| Scalar::Float(value)).get(0))
}

struct Store {
    /// The name of an array, or the literal that every element equals.
    text: String,
    is_literal: bool,
    dtype: DType,
}

/// An array as a strided window on a store. If their types differ, each read converts the element.
#[derive(Clone)]
pub(super) struct View {
    pub ty: Type,
    store: Rc<Store>,
    pub strides: Vec<isize>,
    pub offset: isize,
    /// The terms of the offset that depend on loop counters.
    terms: Vec<String>,
}

fn row_major(shape: &[usize]) -> Vec<isize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<usize>() as isize).collect()
}

impl View {
    fn of(store: Rc<Store>, ty: &Type) -> Self {
        Self { ty: ty.clone(), store, strides: row_major(&ty.shape), offset: 0, terms: Vec::new() }
    }

    pub fn named(name: String, ty: &Type) -> Self {
        Self::of(Store { text: name, is_literal: false, dtype: ty.dtype }.into(), ty)
    }

    pub fn literal(text: String, ty: &Type) -> Self {
        Self::of(Store { text, is_literal: true, dtype: ty.dtype }.into(), ty)
    }

    /// Whether each read converts the element to another type.
    pub fn is_cast(&self) -> bool {
        self.ty.dtype != self.store.dtype
    }

    fn is_contiguous(&self) -> bool {
        let mut axes = self.ty.shape.iter().zip(&self.strides).zip(row_major(&self.ty.shape));
        axes.all(|((&len, &stride), wanted)| len == 1 || stride == wanted)
    }

    /// The part at this position of the first axis.
    pub fn row(&self, index: &str) -> Self {
        let mut row = Self { ty: self.ty.row(), ..self.clone() };
        match (row.strides.remove(0), index) {
            (0, _) | (_, "0") => {}
            (1, _) => row.terms.push(index.into()),
            (stride, _) if index.contains(' ') => row.terms.push(format!("({index}) * {stride}")),
            (stride, _) => row.terms.push(format!("{index} * {stride}")),
        }
        row
    }

    /// The part at these positions of the first axes.
    pub fn part(&self, index: &[impl AsRef<str>]) -> Self {
        index.iter().fold(self.clone(), |view, at| view.row(at.as_ref()))
    }

    /// The expression for one element.
    pub fn at(&self, index: &[impl AsRef<str>]) -> String {
        let Self { offset, mut terms, .. } = self.part(index);
        terms.extend((offset != 0 || terms.is_empty()).then(|| offset.to_string()));
        let Store { text, is_literal, .. } = &*self.store;
        let element =
            if *is_literal { text.clone() } else { format!("{text}[{}]", terms.join(" + ")) };
        if self.is_cast() { format!("({}){element}", c_type(self.ty.dtype)) } else { element }
    }

    pub fn transposed(&self, axes: &[usize]) -> Self {
        let shape = axes.iter().map(|&axis| self.ty.shape[axis]).collect();
        let strides = axes.iter().map(|&axis| self.strides[axis]).collect();
        Self { ty: Type { shape, ..self.ty }, strides, ..self.clone() }
    }

    /// The view with `axis` moved to the end.
    pub fn along(&self, axis: usize) -> Self {
        let others = (0..self.strides.len()).filter(|&other| other != axis);
        self.transposed(&others.chain([axis]).collect::<Vec<_>>())
    }

    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let own = self
            .ty
            .shape
            .iter()
            .zip(&self.strides)
            .map(|(&len, &stride)| if len == 1 { 0 } else { stride });
        let strides = std::iter::repeat_n(0, shape.len() - self.strides.len()).chain(own).collect();
        Self { ty: Type::new(self.ty.dtype, shape), strides, ..self.clone() }
    }

    pub fn sliced(&self, spans: &[Span]) -> Self {
        let mut view = self.clone();
        for ((span, len), stride) in spans.iter().zip(&mut view.ty.shape).zip(&mut view.strides) {
            view.offset += span.start as isize * *stride;
            *len = span.len;
            *stride = if span.len > 1 { *stride * span.step } else { 0 };
        }
        view
    }
}

#[derive(Default)]
pub(super) struct Code {
    pub body: String,
    pub functions: Functions,
    constants: Vec<Buffer>,
    /// The arrays for results, with their lengths. An array that no view holds is free.
    scratch: Vec<(Rc<Store>, usize)>,
    depth: usize,
}

impl Code {
    pub fn line(&mut self, text: impl Display) {
        self.body += &format!("{}{text}\n", "    ".repeat(self.depth + 1));
    }

    /// Writes `head`, such as `if (x)`, followed by what `body` writes in braces.
    pub fn block<R>(&mut self, head: &str, body: impl FnOnce(&mut Self) -> R) -> R {
        self.line(format!("{head} {{").trim_start());
        self.depth += 1;
        let result = body(self);
        self.depth -= 1;
        self.line("}");
        result
    }

    /// Writes a loop, whose `body` gets the name of the counter.
    pub fn count<R>(&mut self, len: usize, body: impl FnOnce(&mut Self, &str) -> R) -> R {
        let i = format!("i{}", self.depth);
        self.block(&format!("for (int32_t {i} = 0; {i} < {len}; {i}++)"), |code| body(code, &i))
    }

    /// Writes nested loops over `shape`. An axis of length 1 needs no loop.
    pub fn each(&mut self, shape: &[usize], body: &mut dyn FnMut(&mut Self, &[String])) {
        let Some((&len, outer)) = shape.split_last() else { return body(self, &[]) };
        self.each(outer, &mut |code, index| {
            let mut inner = |code: &mut Self, i: &str| body(code, &[index, &[i.into()]].concat());
            if len == 1 { inner(code, "0") } else { code.count(len, inner) }
        });
    }

    /// Sets each element of `target`.
    pub fn fill(&mut self, target: &View, value: impl Fn(&[String]) -> String) {
        self.each(&target.ty.shape, &mut |code, at| {
            code.line(format!("{} = {};", target.at(at), value(at)))
        });
    }

    pub fn write(&mut self, target: &View, values: &View) {
        self.fill(target, |at| values.at(at));
    }

    /// Takes the free array that has to grow least, or makes a new array.
    pub fn allocate(&mut self, ty: &Type) -> View {
        let is_free = |&at: &usize| {
            Rc::strong_count(&self.scratch[at].0) == 1 && self.scratch[at].0.dtype == ty.dtype
        };
        let fit = |&at: &usize| (ty.size().saturating_sub(self.scratch[at].1), self.scratch[at].1);
        let at =
            (0..self.scratch.len()).filter(is_free).min_by_key(fit).unwrap_or(self.scratch.len());
        if at == self.scratch.len() {
            let store =
                Store { text: format!("scratch.a{at}"), is_literal: false, dtype: ty.dtype };
            self.scratch.push((store.into(), 1));
        }
        let (store, len) = &mut self.scratch[at];
        *len = ty.size().max(*len);
        View::of(store.clone(), ty)
    }

    pub fn copy(&mut self, view: &View) -> View {
        let copy = self.allocate(&view.ty);
        self.write(&copy, view);
        copy
    }

    pub fn reshape(&mut self, view: &View, shape: &[usize]) -> View {
        let source = if view.is_contiguous() || view.store.is_literal {
            view.clone()
        } else {
            self.copy(view)
        };
        View { ty: Type::new(view.ty.dtype, shape), strides: row_major(shape), ..source }
    }

    pub fn constant(&mut self, values: &Buffer, ty: &Type) -> View {
        if values.len() <= 1 {
            let value = if values.is_empty() { "0".into() } else { literal(values.get(0)) };
            return View::literal(value, ty);
        }
        let at = self.constants.iter().position(|known| known == values).unwrap_or_else(|| {
            self.constants.push(values.clone());
            self.constants.len() - 1
        });
        View::named(format!("constant{at}"), ty)
    }

    /// The definitions of the constants that the body reads.
    pub fn constants(&self) -> String {
        let table = |(at, values): (usize, &Buffer)| {
            let texts: Vec<String> = (0..values.len()).map(|at| literal(values.get(at))).collect();
            let each = if values.dtype().size() == 1 { 16 } else { 6 };
            let lines: String =
                texts.chunks(each).map(|line| format!("    {},\n", line.join(", "))).collect();
            format!(
                "static const {} constant{at}[{}] = {{\n{lines}}};\n\n",
                c_type(values.dtype()),
                values.len()
            )
        };
        let is_read = |(at, _): &(usize, _)| self.body.contains(&format!("constant{at}["));
        self.constants.iter().enumerate().filter(is_read).map(table).collect()
    }

    /// The members of the C struct `scratch`, and their size in bytes.
    pub fn scratch(&self) -> (String, usize) {
        let member = |(at, (store, len)): (usize, &(Rc<Store>, usize))| {
            format!("        {} a{at}[{len}];\n", c_type(store.dtype))
        };
        let bytes = self.scratch.iter().map(|(store, len)| len * store.dtype.size()).sum();
        (self.scratch.iter().enumerate().map(member).collect(), bytes)
    }
}
