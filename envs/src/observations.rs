use std::collections::BTreeMap;
use std::ops::Index;

use keyfold_array::tree::Path;
use keyfold_array::{Array, DType, Tree};
use smallvec::SmallVec;

use crate::Space;
use crate::batch::Rows;

/// The mask's name in a tree's paths, which no part of a dictionary may have.
pub(crate) const MASK: &str = "action_mask";

/// What an agent is shown, with any leading axes `[...]`: an array or a dictionary of them, and
/// which actions are allowed.
///
/// ```
/// # use keyfold_envs::{Observations, array::Array};
/// let plain = Observations::from(Array::from([0.5, 1.0]));
/// assert_eq!(plain.array().shape(), [2]);
///
/// let parts = [("position", Array::from([0.5, 1.0])), ("room", Array::from(3))];
/// let named = Observations::dict(parts).with_mask(Array::from([true, false]));
/// assert_eq!(named["room"], Array::from(3));
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Observations {
    values: Values,
    /// `bool[..., choices]`, if the environment has [masks](crate::Env::action_mask).
    pub mask: Option<Array>,
}

#[derive(Clone, Debug, PartialEq)]
enum Values {
    Plain(Array),
    Dict(BTreeMap<String, Array>),
}

impl Observations {
    /// The observations of a [`Space::Dict`].
    pub fn dict(parts: impl IntoIterator<Item = (impl Into<String>, Array)>) -> Self {
        let parts = parts.into_iter().map(|(name, part)| (name.into(), part));
        Self { values: Values::Dict(parts.collect()), mask: None }
    }

    /// One point of `space` that is all zeros.
    pub fn zeros(space: &Space) -> Self {
        Self::of(space, |part| Array::zeros_as(part.shape(), part.dtype()))
    }

    fn of(space: &Space, mut array: impl FnMut(&Space) -> Array) -> Self {
        match space {
            Space::Dict(parts) => Self::dict(parts.iter().map(|(name, part)| (name, array(part)))),
            plain => array(plain).into(),
        }
    }

    /// The same observations with this mask, or with no mask.
    #[must_use]
    pub fn with_mask(self, mask: impl Into<Option<Array>>) -> Self {
        Self { mask: mask.into(), ..self }
    }

    /// The array. Panics if the observations are a dictionary.
    #[track_caller]
    pub fn array(&self) -> &Array {
        &self[""]
    }

    /// The part of this name. As in [`Space::parts`], a lone array has the empty name.
    pub fn get(&self, name: &str) -> Option<&Array> {
        match &self.values {
            Values::Plain(array) => name.is_empty().then_some(array),
            Values::Dict(parts) => parts.get(name),
        }
    }

    /// The parts, in the order of their names.
    pub fn parts(&self) -> impl Iterator<Item = (&str, &Array)> {
        let (plain, named) = match &self.values {
            Values::Plain(array) => (Some(("", array)), None),
            Values::Dict(parts) => (None, Some(parts)),
        };
        plain.into_iter().chain(named.into_iter().flatten().map(|(name, part)| (&name[..], part)))
    }

    /// `[N, ...]`, from rows that each hold a point of `space`.
    pub(crate) fn unpack(space: &Space, rows: &Rows) -> Self {
        let &Rows { count, observations: ref rows, ref masks } = rows;
        let size = rows.len() / count;
        let mut start = 0;
        let mut column = |shape: &[usize], dtype: DType| {
            let len = shape.iter().product::<usize>() * dtype.size();
            let shape: SmallVec<[usize; 4]> = [count].iter().chain(shape).copied().collect();
            start += len;
            if len == size {
                return Array::from_bytes(rows, shape, dtype);
            }
            let parts: Vec<&[u8]> = rows.chunks(size).map(|row| &row[start - len..start]).collect();
            Array::from_bytes(&parts.concat(), shape, dtype)
        };
        let observations = Self::of(space, |part| column(&part.axes(), part.dtype()));
        let mask = || Array::from_slice(masks, [count, masks.len() / count]);
        observations.with_mask((!masks.is_empty()).then(mask))
    }
}

impl Index<&str> for Observations {
    type Output = Array;

    /// Panics if there is no such part.
    #[track_caller]
    fn index(&self, name: &str) -> &Array {
        match (self.get(name), &self.values) {
            (Some(part), _) => part,
            (None, Values::Plain(_)) => panic!("the observations are one array, with no `{name}`"),
            (None, Values::Dict(parts)) => {
                panic!(
                    "the observations are a dictionary of {:?}; name one of these parts",
                    parts.keys()
                )
            }
        }
    }
}

impl From<Array> for Observations {
    fn from(array: Array) -> Self {
        Self { values: Values::Plain(array), mask: None }
    }
}

impl From<&Array> for Observations {
    fn from(array: &Array) -> Self {
        array.clone().into()
    }
}

impl From<&Self> for Observations {
    fn from(observations: &Self) -> Self {
        observations.clone()
    }
}

impl Tree for Observations {
    fn visit_leaves(&self, path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array)) {
        match &self.values {
            Values::Plain(array) => visit(path, array),
            Values::Dict(parts) => parts.visit_leaves(path, visit),
        }
        self.mask.visit_leaves(&path.field(MASK), visit);
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Array) -> Array) -> Self {
        let values = match &self.values {
            Values::Plain(array) => Values::Plain(map(array)),
            Values::Dict(parts) => Values::Dict(parts.map_leaves(map)),
        };
        Self { values, mask: self.mask.map_leaves(map) }
    }

    fn same_structure(&self, other: &Self) -> bool {
        self.mask.same_structure(&other.mask)
            && match (&self.values, &other.values) {
                (Values::Plain(_), Values::Plain(_)) => true,
                (Values::Dict(ours), Values::Dict(theirs)) => ours.same_structure(theirs),
                _ => false,
            }
    }
}
