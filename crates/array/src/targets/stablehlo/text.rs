//! Writing operations in MLIR's generic form, which changes least between its versions.

use std::fmt::{Display, Write};

use keyfold_backend::{Buffer, DType, Scalar};

use crate::types::Type;

#[derive(Clone)]
pub(super) struct Value {
    pub name: String,
    pub ty: Type,
}

#[derive(Default)]
pub(super) struct Text {
    pub lines: String,
    values: usize,
}

pub(super) fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Formats integers as an attribute.
pub(super) fn integers(items: impl IntoIterator<Item = impl Display>) -> String {
    let items = listed(items);
    format!("array<i64{}{items}>", if items.is_empty() { "" } else { ": " })
}

pub(super) fn tensor(ty: &Type) -> String {
    let element = match ty.dtype {
        DType::Bool => "i1".into(),
        dtype if dtype.is_complex() => format!("complex<{}>", dtype.real()),
        dtype => dtype.to_string().replace('u', "ui"),
    };
    let axes: String = ty.shape.iter().map(|len| format!("{len}x")).collect();
    format!("tensor<{axes}{element}>")
}

pub(super) fn declared(values: &[Value]) -> String {
    listed(values.iter().map(|it| format!("{}: {}", it.name, tensor(&it.ty))))
}

pub(super) fn indented(lines: &str) -> String {
    lines.lines().flat_map(|line| ["  ", line, "\n"]).collect()
}

impl Text {
    pub fn argument(&mut self, ty: Type) -> Value {
        self.values += 1;
        Value { name: format!("%v{}", self.values), ty }
    }

    /// Writes an operation. `name` includes its dialect.
    pub fn push(
        &mut self,
        name: &str,
        operands: &[Value],
        regions: &[String],
        attributes: &str,
        results: &[Type],
    ) -> Vec<Value> {
        let results: Vec<Value> = results.iter().map(|ty| self.argument(ty.clone())).collect();
        let names = |values: &[Value]| listed(values.iter().map(|it| &it.name));
        let types = |values: &[Value]| listed(values.iter().map(|it| tensor(&it.ty)));
        let unless_empty = |text: String, before, after| {
            if text.is_empty() { text } else { format!("{before}{text}{after}") }
        };
        _ = writeln!(
            self.lines,
            "{}\"{name}\"({}){}{} : ({}) -> ({})",
            unless_empty(names(&results), "", " = "),
            names(operands),
            unless_empty(listed(regions), " (", ")"),
            unless_empty(attributes.into(), " {", "}"),
            types(operands),
            types(&results)
        );
        results
    }

    /// Writes a StableHLO operation that has one result.
    pub fn op(&mut self, name: &str, operands: &[Value], attributes: &str, result: &Type) -> Value {
        self.with_regions(name, operands, &[], attributes, result)
    }

    pub fn with_regions(
        &mut self,
        name: &str,
        operands: &[Value],
        regions: &[String],
        attributes: &str,
        result: &Type,
    ) -> Value {
        let results = std::slice::from_ref(result);
        self.push(&format!("stablehlo.{name}"), operands, regions, attributes, results)
            .swap_remove(0)
    }

    /// Writes an operation whose result has the type of its last operand.
    pub fn like(&mut self, name: &str, operands: &[Value]) -> Value {
        self.op(name, operands, "", &operands[operands.len() - 1].ty)
    }

    /// The region that returns what `body` makes of arguments of these `types`.
    pub fn region(
        &mut self,
        types: &[Type],
        body: impl FnOnce(&mut Self, Vec<Value>) -> Vec<Value>,
    ) -> String {
        let outer = std::mem::take(&mut self.lines);
        let arguments: Vec<Value> = types.iter().map(|ty| self.argument(ty.clone())).collect();
        let label = format!("^entry({}):", declared(&arguments));
        let results = body(self, arguments);
        self.push("stablehlo.return", &results, &[], "", &[]);
        format!("{{\n{label}\n{}}}", indented(&std::mem::replace(&mut self.lines, outer)))
    }

    pub fn constant(&mut self, values: &Buffer, ty: &Type) -> Value {
        let literal = match ty.dtype {
            _ if values.is_empty() => String::new(),
            _ if values.len() == 1 && !ty.dtype.is_inexact() => values.get(0).to_string(),
            // Booleans have no fixed layout in bytes, so they are converted from `u8`.
            DType::Bool => {
                let bytes = self.constant(
                    &Buffer::from_bytes(DType::U8, values.bytes()),
                    &Type::new(DType::U8, &ty.shape),
                );
                return self.op("convert", &[bytes], "", ty);
            }
            _ => {
                let digits = values.bytes().iter().flat_map(|byte| [byte >> 4, byte & 15]);
                let digits: String =
                    digits.filter_map(|it| char::from_digit(it.into(), 16)).collect();
                format!("\"0x{digits}\"")
            }
        };
        self.op("constant", &[], &format!("value = dense<{literal}> : {}", tensor(ty)), ty)
    }

    /// An array with `value` in every element.
    pub fn full(&mut self, value: f64, ty: &Type) -> Value {
        let values = Buffer::from_fn(ty.dtype, 1, |_| Scalar::Float(value));
        let scalar = self.constant(&values, &Type::new(ty.dtype, &[]));
        self.broadcast(scalar, &ty.shape)
    }

    pub fn index(&mut self, value: usize) -> Value {
        self.full(value as f64, &Type::new(DType::I32, &[]))
    }

    /// Broadcasts by NumPy's rule.
    pub fn broadcast(&mut self, x: Value, shape: &[usize]) -> Value {
        if x.ty.shape[..] == *shape {
            return x;
        }
        let axes = integers(shape.len() - x.ty.shape.len()..shape.len());
        let ty = Type::new(x.ty.dtype, shape);
        self.op("broadcast_in_dim", &[x], &format!("broadcast_dimensions = {axes}"), &ty)
    }

    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Value {
        let ty = Type::new(x.ty.dtype, shape);
        self.op("reshape", &[x], "", &ty)
    }

    /// Compares two arrays in a `direction` such as `LT`.
    pub fn compare(&mut self, direction: &str, x: &Value, y: &Value) -> Value {
        let attribute =
            format!("comparison_direction = #stablehlo<comparison_direction {direction}>");
        self.op(
            "compare",
            &[x.clone(), y.clone()],
            &attribute,
            &Type::new(DType::Bool, &x.ty.shape),
        )
    }
}
