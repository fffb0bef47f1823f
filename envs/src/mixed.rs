//! Actions that are a dictionary of discrete and continuous parts.

use keyfold_array::{Array, DType, Key};

use crate::Space;

impl Space {
    /// The space of the arrays that hold these actions. For a dictionary it is a vector of floats:
    /// the integers of all its parts, and then the values of its boxes.
    ///
    /// ```
    /// # use keyfold_envs::{Space, array::Array};
    /// let space = Space::dict([("steer", Space::symmetric([1.0])), ("gear", Space::Discrete(5))]);
    /// assert_eq!(space.flat(), Space::bounded([0.0, -1.0], [4.0, 1.0]));
    /// let parts = space.parts_of(&Array::from([3.0, 0.5]));
    /// assert_eq!(parts, [("steer", Array::from([0.5])), ("gear", Array::from(3))]);
    /// ```
    pub fn flat(&self) -> Self {
        let Self::Dict(_) = self else { return self.clone() };
        let ends = self.integers().map(|count| (0.0, (count - 1) as f32)).chain(self.ends());
        let (low, high): (Vec<_>, Vec<_>) = ends.unzip();
        Self::bounded(low, high)
    }

    /// The values of all the space's boxes as one vector, if there are any.
    pub fn floats(&self) -> Option<Self> {
        let (low, high): (Vec<_>, Vec<_>) = self.ends().unzip();
        (!low.is_empty()).then(|| Self::bounded(low, high))
    }

    fn ends(&self) -> impl Iterator<Item = (f32, f32)> {
        let boxes = self.parts().filter_map(|(_, part)| match part {
            Self::Box(bounds) => Some(bounds),
            _ => None,
        });
        boxes.flat_map(|bounds| bounds.low().iter().copied().zip(bounds.high().iter().copied()))
    }

    /// Each part, with the positions that it has in a [flat](Self::flat) action.
    pub fn columns(&self) -> impl Iterator<Item = (&str, &Self, std::ops::Range<usize>)> {
        let mut ends = [0, self.integers().count()];
        self.parts().map(move |(name, part)| {
            let end = &mut ends[usize::from(part.choices() == 0)];
            let len = part.bytes() / 4;
            *end += len;
            (name, part, *end - len..*end)
        })
    }

    /// Each part of [flat](Self::flat) `actions` with any leading axes, in its own shape and type.
    #[track_caller]
    pub fn parts_of(&self, actions: &Array) -> Vec<(&str, Array)> {
        let Self::Dict(_) = self else { return vec![("", actions.clone())] };
        let batch = &actions.shape()[..actions.ndim() - 1];
        let parts = self.columns().map(|(name, part, columns)| {
            let own = actions.split_at([columns.start, columns.end], -1).swap_remove(1);
            (name, own.reshape([batch, &part.shape()].concat()).astype(part.dtype()))
        });
        parts.collect()
    }

    /// The bytes of the points that an array of `actions` holds.
    pub(crate) fn to_points<'a>(&self, actions: &'a [u8]) -> std::borrow::Cow<'a, [u8]> {
        let Self::Dict(_) = self else { return actions.into() };
        let mut points = Vec::new();
        for row in actions.as_chunks().0.chunks(self.bytes() / 4) {
            self.append_point(row, &mut points);
        }
        points.into()
    }

    /// Appends the bytes of the point whose integers, and then whose floats, are the `f32`s in `row`.
    pub(crate) fn append_point(&self, row: &[[u8; 4]], points: &mut Vec<u8>) {
        for (_, part, columns) in self.columns() {
            for value in row[columns].iter().map(|&bytes| f32::from_ne_bytes(bytes)) {
                points.extend(match part {
                    Self::Box(_) => value.to_ne_bytes(),
                    // No space has -1, so the environment refuses a fraction.
                    _ => if value.fract() == 0.0 { value as i32 } else { -1 }.to_ne_bytes(),
                });
            }
        }
    }

    /// The array of the actions in the bytes `points`.
    pub(crate) fn to_array(&self, points: &[u8]) -> Array {
        let flat = self.flat();
        let shape = [vec![points.len() / self.bytes()], flat.shape()].concat();
        let Self::Dict(_) = self else { return Array::from_bytes(points, shape, flat.dtype()) };
        let mut values = vec![0.0; points.len() / 4];
        let mut words = points.as_chunks().0.iter();
        for row in values.chunks_mut(self.bytes() / 4) {
            for (_, part, columns) in self.columns() {
                for (value, &word) in row[columns].iter_mut().zip(&mut words) {
                    *value = match part {
                        Self::Box(_) => f32::from_ne_bytes(word),
                        _ => i32::from_ne_bytes(word) as f32,
                    };
                }
            }
        }
        Array::from_slice(&values, shape)
    }

    /// `count` flat actions, whose integers `draw` gives from their space.
    pub(crate) fn sample_mixed(
        &self,
        key: Key,
        count: usize,
        draw: impl FnOnce(Self, Key) -> Array,
    ) -> Array {
        let [integer_key, float_key] = key.split();
        let integers = (self.choices() > 0).then(|| {
            draw(Self::MultiDiscrete(self.integers().collect()), integer_key).astype(DType::F32)
        });
        let floats = self.floats().map(|floats| floats.sample(float_key, count));
        Array::concatenate(&Vec::from_iter(integers.into_iter().chain(floats)), -1)
    }
}
