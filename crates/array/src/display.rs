//! Printing arrays as NumPy does.

use std::fmt::{self, Write};

use keyfold_backend::{Buffer, DType, Scalar};

use crate::Array;

/// An array with more elements than this shows only the ends of each axis.
const SHORTEN_ABOVE: usize = 1000;
const EDGE: usize = 3;
const LINE_WIDTH: usize = 75;
const DIGITS: usize = 8;

impl fmt::Display for Array {
    /// Prints as NumPy's `print` does. A precision, as in `{:.3}`, limits the digits after the
    /// point.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from([[1.0, 2.5], [30.0, 4.0]]).to_string(), "[[ 1.   2.5]\n [30.   4. ]]");
    /// assert_eq!(Array::arange(2000).to_string(), "[   0    1    2 ... 1997 1998 1999]");
    /// ```
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(values) = self.buffer() else { return write!(f, "traced {}", self.ty) };
        if values.is_empty() {
            return f.write_str("[]");
        }
        let axes: Vec<Vec<Option<usize>>> =
            self.shape().iter().map(|&len| shown(len, self.size())).collect();
        let positions = axes.iter().zip(self.shape()).fold(vec![0], |outer, (axis, len)| {
            outer
                .iter()
                .flat_map(|outer| axis.iter().flatten().map(move |at| outer * len + at))
                .collect()
        });
        let digits = f.precision().unwrap_or(DIGITS);
        let texts = match self.dtype().is_complex() {
            true => complex_texts(values, &positions, digits),
            false => texts(values, &positions, digits),
        };
        if axes.is_empty() {
            let text = texts[0].trim_start();
            return write!(f, "{text}{}", if text.ends_with('.') { "0" } else { "" });
        }
        write_axis(f, &axes, 1, &mut texts.iter())
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_traced() {
            write!(f, "{}{}", self.ty, if self.ndim() > 1 { '\n' } else { ' ' })?;
        }
        fmt::Display::fmt(self, f)
    }
}

/// The positions to show along an axis, with `None` for the gap.
fn shown(len: usize, size: usize) -> Vec<Option<usize>> {
    match size > SHORTEN_ABOVE && len > 2 * EDGE {
        true => (0..EDGE).map(Some).chain([None]).chain((len - EDGE..len).map(Some)).collect(),
        false => (0..len).map(Some).collect(),
    }
}

fn write_axis<'a>(
    f: &mut fmt::Formatter<'_>,
    axes: &[Vec<Option<usize>>],
    depth: usize,
    texts: &mut impl Iterator<Item = &'a String>,
) -> fmt::Result {
    let margin = " ".repeat(depth);
    f.write_char('[')?;
    // A line does not end in the padding of its last element.
    let mut column = depth;
    let mut padding = 0;
    for (place, position) in axes[0].iter().enumerate() {
        if axes.len() > 1 {
            if place > 0 {
                write!(f, "{}{margin}", "\n".repeat(axes.len() - 1))?;
            }
            match position {
                Some(_) => write_axis(f, &axes[1..], depth + 1, texts)?,
                None => f.write_str("...")?,
            }
            continue;
        }
        let text = position.and_then(|_| texts.next()).map_or("...", String::as_str);
        if place > 0 && column + 1 + text.len() > LINE_WIDTH.saturating_sub(depth) {
            write!(f, "\n{margin}")?;
            column = depth;
        } else if place > 0 {
            write!(f, "{:padding$} ", "")?;
            column += 1;
        }
        f.write_str(text.trim_end())?;
        padding = text.len() - text.trim_end().len();
        column += text.len();
    }
    write!(f, "{:padding$}]", "")
}

/// The elements at `positions`, padded to one width.
fn texts(values: &Buffer, positions: &[usize], digits: usize) -> Vec<String> {
    let scalars = positions.iter().map(|&at| values.get(at));
    aligned(match values.dtype() {
        DType::Bool => scalars
            .map(|value| if value == Scalar::Bool(true) { " True" } else { "False" }.into())
            .collect(),
        dtype if dtype.is_float() => floats(
            &scalars.map(<f64 as crate::Element>::from_scalar).collect::<Vec<_>>(),
            dtype,
            digits,
        ),
        _ => scalars.map(|value| value.to_string()).collect(),
    })
}

/// Like [`texts`], for `values` that are pairs of real and imaginary parts.
fn complex_texts(values: &Buffer, positions: &[usize], digits: usize) -> Vec<String> {
    let parts = |part: usize| {
        let parts = positions.iter().map(|at| values.get(2 * at + part));
        floats(
            &parts.map(<f64 as crate::Element>::from_scalar).collect::<Vec<_>>(),
            values.dtype(),
            digits,
        )
    };
    let signed = |text: String| {
        let sign = if text.starts_with('-') { "" } else { "+" };
        let digits = text.trim_end();
        format!("{sign}{digits}j{}", &text[digits.len()..])
    };
    let [real, imaginary] = [parts(0), parts(1).into_iter().map(signed).collect()].map(aligned);
    real.into_iter().zip(imaginary).map(|(real, imaginary)| real + &imaginary).collect()
}

fn aligned(texts: Vec<String>) -> Vec<String> {
    let width = texts.iter().map(String::len).max().unwrap_or(0);
    texts.iter().map(|text| format!("{text:>width$}")).collect()
}

/// Formats floats with their points aligned. If their magnitudes lie far apart, all use scientific
/// notation.
fn floats(values: &[f64], dtype: DType, digits: usize) -> Vec<String> {
    let sizes = values.iter().map(|value| value.abs()).filter(|size| size.is_normal());
    let (least, most) = sizes
        .fold((f64::INFINITY, 0.0f64), |(least, most), size| (least.min(size), most.max(size)));
    let too_large = if dtype == DType::F64 { 1e8 } else { 1e6 };
    let scientific = most >= too_large || least < 1e-4 || most / least > 1e3;

    let parts = |value: f64| {
        let rounded = |places: usize| {
            if scientific { format!("{value:.places$e}") } else { format!("{value:.places$}") }
        };
        // The text has the fewest digits that still read back as the same value of this type.
        let stored = |value: f64| Buffer::from_fn(dtype, 1, |_| Scalar::Float(value));
        let is_enough =
            |text: &String| text.parse().is_ok_and(|read| stored(read) == stored(value));
        let text = (0..digits).map(rounded).find(is_enough).unwrap_or_else(|| rounded(digits));
        let number = text.split('e').next().unwrap_or_default();
        let (integer_part, fraction) = number.split_once('.').unwrap_or((number, ""));
        (integer_part.to_owned(), fraction.trim_end_matches('0').to_owned())
    };
    let parts: Vec<_> =
        values.iter().map(|&value| value.is_finite().then(|| parts(value))).collect();
    let places = parts.iter().flatten().map(|(_, fraction)| fraction.len()).max().unwrap_or(0);
    let text = |(parts, value): (&Option<(String, String)>, &f64)| match parts {
        Some(_) if scientific => {
            let text = format!("{value:.places$e}");
            let (number, exponent) = text.split_once('e').unwrap_or_default();
            let point = if places == 0 { "." } else { "" };
            format!("{number}{point}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
        }
        Some((integer_part, fraction)) => format!("{integer_part}.{fraction:<places$}"),
        None => value.to_string().to_lowercase(),
    };
    parts.iter().zip(values).map(text).collect()
}
