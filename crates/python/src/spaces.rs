//! Spaces as the plain values that `keyfold/_spaces.py` makes and reads.

use keyfold::envs::Space;
use pyo3::prelude::*;

use crate::errors::{checked, value_error};

/// A name, a kind, a shape or the counts of integers, and the lower and upper bounds.
pub type Part = (String, String, Vec<usize>, Vec<f32>, Vec<f32>);

pub fn from_parts(parts: Vec<Part>) -> PyResult<Space> {
    let space = |(name, kind, sizes, low, high): Part| {
        let space = match (&kind[..], &sizes[..], &high[..]) {
            ("discrete", &[count], _) => Space::Discrete(count),
            ("multi_discrete", ..) => Space::MultiDiscrete(sizes),
            ("image", &[height, width, channels], &[high]) => {
                Space::image([height, width, channels], high as u8)
            }
            ("box", ..) => checked(|| Space::bounded(low, high).with_shape(sizes))?,
            _ => return Err(value_error(format!("there is no {kind} space of {sizes:?}"))),
        };
        Ok((name, space))
    };
    let mut parts = parts.into_iter().map(space).collect::<PyResult<Vec<_>>>()?;
    Ok(if matches!(&parts[..], [(name, _)] if name.is_empty()) {
        parts.remove(0).1
    } else {
        Space::Dict(parts)
    })
}

pub fn to_parts(space: &Space) -> Vec<Part> {
    let part = |(name, part): (&str, &Space)| {
        let (kind, sizes, low, high) = match part {
            Space::Box(bounds) => ("box", part.shape(), bounds.low().into(), bounds.high().into()),
            &Space::Image { high, .. } => ("image", part.shape(), vec![0.0], vec![high.into()]),
            Space::Discrete(count) => ("discrete", vec![*count], Vec::new(), Vec::new()),
            _ => ("multi_discrete", part.classes().into(), Vec::new(), Vec::new()),
        };
        (name.to_owned(), kind.to_owned(), sizes, low, high)
    };
    space.parts().map(part).collect()
}
