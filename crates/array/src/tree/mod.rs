//! Nested structures of arrays, which the transformations take and return.

mod kinds;
mod stack;

use std::collections::BTreeMap;
use std::fmt;

pub use self::kinds::{Kind, OptimizerState, Running, Target, Trained, kinds, leaves_of};
pub use self::stack::Stack;
use crate::Array;

/// A structure with arrays for leaves: an [`Array`] or [`Key`](crate::Key); a tuple, array, `Vec`,
/// `Option`, `Box` or `BTreeMap<String, _>` of trees; or a struct with `#[derive(Tree)]`.
///
/// The methods are for implementers. Other code should use the functions of [this module](self).
pub trait Tree: Sized {
    /// Calls `visit` with each leaf and its path below `path`, always in the same order.
    fn visit_leaves(&self, path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array));

    /// The same structure with each leaf replaced by `map`, in the order of `visit_leaves`.
    fn map_leaves(&self, map: &mut dyn FnMut(&Array) -> Array) -> Self;

    /// Whether the two trees differ only in their leaves.
    fn same_structure(&self, other: &Self) -> bool;
}

/// Where a leaf is in its tree. It prints as `layers.0.weight`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Path<'a> {
    last: Option<(&'a Path<'a>, Part<'a>)>,
    kind: Option<Kind>,
}

#[derive(Clone, Copy, Debug)]
enum Part<'a> {
    Field(&'a str),
    Index(usize),
}

impl<'a> Path<'a> {
    /// The path of a named child.
    #[inline]
    pub fn field(&'a self, name: &'a str) -> Self {
        Self { last: Some((self, Part::Field(name))), kind: self.kind }
    }

    /// The path of a numbered child.
    #[inline]
    pub fn index(&'a self, index: usize) -> Self {
        Self { last: Some((self, Part::Index(index))), kind: self.kind }
    }

    /// The kind that the enclosing wrappers give the leaf.
    #[inline]
    pub fn kind(&self) -> Option<Kind> {
        self.kind
    }

    #[inline]
    fn marked(&self, kind: Kind) -> Self {
        Self { kind: self.kind.filter(|&outer| outer != Kind::Trained).or(Some(kind)), ..*self }
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((parent, part)) = self.last else { return Ok(()) };
        if parent.last.is_some() {
            write!(f, "{parent}.")?;
        }
        match part {
            Part::Field(name) => f.write_str(name),
            Part::Index(index) => index.fmt(f),
        }
    }
}

/// Calls `visit` with each leaf.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let mut size = 0;
/// tree::for_each(&(Array::ones([2]), vec![Array::ones([3])]), |leaf| size += leaf.size());
/// assert_eq!(size, 5);
/// ```
#[inline]
pub fn for_each<T: Tree>(tree: &T, mut visit: impl FnMut(&Array)) {
    tree.visit_leaves(&Path::default(), &mut |_, leaf| visit(leaf));
}

/// The leaves, in order.
pub fn leaves<T: Tree>(tree: &T) -> Vec<Array> {
    let mut leaves = Vec::new();
    for_each(tree, |leaf| leaves.push(leaf.clone()));
    leaves
}

/// The leaves, in order, with their paths.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let named = tree::named_leaves(&(Array::ones([2]), vec![Array::ones([3])]));
/// assert_eq!(named[1].0, "1.0");
/// ```
pub fn named_leaves<T: Tree>(tree: &T) -> Vec<(String, Array)> {
    let mut leaves = Vec::new();
    tree.visit_leaves(&Path::default(), &mut |path, leaf| {
        leaves.push((path.to_string(), leaf.clone()))
    });
    leaves
}

/// A tree with the structure of `tree` and these `leaves`. Panics if there are too few.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let pair = (Array::from(1), Array::from(2));
/// let swapped = tree::with_leaves(&pair, tree::leaves(&pair).into_iter().rev());
/// assert_eq!(swapped.0, pair.1);
/// ```
pub fn with_leaves<T: Tree>(tree: &T, leaves: impl IntoIterator<Item = Array>) -> T {
    let mut leaves = leaves.into_iter();
    map(tree, |_| leaves.next().expect("with_leaves: the tree has more leaves than were given"))
}

/// `map` applied to each leaf.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let doubled = tree::map(&vec![Array::from(1), Array::from(2)], |leaf| leaf * 2);
/// assert_eq!(doubled[1], Array::from(4));
/// ```
#[inline]
pub fn map<T: Tree>(tree: &T, mut map: impl FnMut(&Array) -> Array) -> T {
    tree.map_leaves(&mut map)
}

/// `map` applied to the matching leaves of two trees. Panics if their structures differ.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let params = vec![Array::from(1.0)];
/// let grads = vec![Array::from(4.0)];
/// assert_eq!(tree::zip_map(&params, &grads, |p, g| p - 0.5 * g), [Array::from(-1.0)]);
/// ```
#[track_caller]
pub fn zip_map<T: Tree>(left: &T, right: &T, mut map: impl FnMut(&Array, &Array) -> Array) -> T {
    check_structure("zip_map", left, right);
    let mut right = leaves(right).into_iter();
    left.map_leaves(&mut |leaf| map(leaf, &right.next().expect("the structures are the same")))
}

/// Joins trees of one structure by stacking each leaf along a new first axis.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let steps = [(Array::ones([4]), Array::from(0)), (Array::ones([4]), Array::from(1))];
/// assert_eq!(tree::stack(&steps).0.shape(), [2, 4]);
/// ```
#[track_caller]
pub fn stack<T: Tree>(trees: &[T]) -> T {
    let Some(first) = trees.first() else { panic!("stack: there are no trees") };
    let mut columns = vec![Vec::with_capacity(trees.len()); leaves(first).len()];
    for tree in trees {
        check_structure("stack", first, tree);
        let mut columns = columns.iter_mut();
        for_each(tree, |leaf| {
            columns.next().expect("the structures are the same").push(leaf.clone())
        });
    }
    let mut stacked = Vec::new();
    for column in &columns {
        stacked.push(Array::stack(column, 0));
    }
    with_leaves(first, stacked)
}

#[track_caller]
pub(crate) fn check_structure<T: Tree>(operation: &str, left: &T, right: &T) {
    assert!(
        left.same_structure(right),
        "{operation}: the trees differ in structure or in a static field: {} and {}",
        describe(left),
        describe(right)
    );
}

/// Formats a tree's types for a message, as in `(0: f32[2], 1.0: i32[])`.
pub(crate) fn describe<T: Tree>(tree: &T) -> String {
    let leaf = |(path, leaf): (String, Array)| match path.is_empty() {
        true => leaf.ty.to_string(),
        false => format!("{path}: {}", leaf.ty),
    };
    format!("({})", named_leaves(tree).into_iter().map(leaf).collect::<Vec<_>>().join(", "))
}

impl Tree for Array {
    #[inline]
    fn visit_leaves(&self, path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array)) {
        visit(path, self);
    }

    #[inline]
    fn map_leaves(&self, map: &mut dyn FnMut(&Array) -> Array) -> Self {
        map(self)
    }

    #[inline]
    fn same_structure(&self, _: &Self) -> bool {
        true
    }
}

/// Implements `Tree` for a container, given its children with their paths and how to rebuild it.
macro_rules! container {
    (
        [$($generics:tt)*] $container:ty,
        |$this:ident, $path:ident| $children:expr,
        |$map:ident| $rebuilt:expr,
        |$other:ident| $alike:expr
    ) => {
        impl<$($generics)*> Tree for $container {
            fn visit_leaves(&self, $path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array)) {
                let $this = self;
                $children.for_each(|(path, child): (Path, &T)| child.visit_leaves(&path, visit));
            }

            fn map_leaves(&self, $map: &mut dyn FnMut(&Array) -> Array) -> Self {
                let $this = self;
                $rebuilt
            }

            fn same_structure(&self, $other: &Self) -> bool {
                let $path = &Path::default();
                let [ours, theirs] = [self, $other].map(|$this| $children);
                let $this = self;
                $alike && ours.zip(theirs).all(|(ours, theirs)| ours.1.same_structure(theirs.1))
            }
        }
    };
}

container!([T: Tree] Vec<T>,
    |this, path| this.iter().enumerate().map(|(index, child)| (path.index(index), child)),
    |map| this.iter().map(|child| child.map_leaves(map)).collect(),
    |other| this.len() == other.len());
container!([T: Tree, const N: usize] [T; N],
    |this, path| this.iter().enumerate().map(|(index, child)| (path.index(index), child)),
    |map| this.each_ref().map(|child| child.map_leaves(map)),
    |other| this.len() == other.len());
container!([T: Tree] Option<T>,
    |this, path| this.iter().map(|child| (*path, child)),
    |map| this.as_ref().map(|child| child.map_leaves(map)),
    |other| this.is_some() == other.is_some());
container!([T: Tree] BTreeMap<String, T>,
    |this, path| this.iter().map(|(name, child)| (path.field(name), child)),
    |map| this.iter().map(|(name, child)| (name.clone(), child.map_leaves(map))).collect(),
    |other| this.keys().eq(other.keys()));

impl<T: Tree> Tree for Box<T> {
    fn visit_leaves(&self, path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array)) {
        T::visit_leaves(self, path, visit);
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Array) -> Array) -> Self {
        Box::new(T::map_leaves(self, map))
    }

    fn same_structure(&self, other: &Self) -> bool {
        T::same_structure(self, other)
    }
}

macro_rules! tuples {
    ($(($($child:ident $index:tt),*))*) => {$(
        #[allow(unused_variables, clippy::unused_unit, reason = "the empty tuple has no children")]
        impl<$($child: Tree),*> Tree for ($($child,)*) {
            fn visit_leaves(&self, path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array)) {
                $(self.$index.visit_leaves(&path.index($index), visit);)*
            }

            fn map_leaves(&self, map: &mut dyn FnMut(&Array) -> Array) -> Self {
                ($(self.$index.map_leaves(map),)*)
            }

            fn same_structure(&self, other: &Self) -> bool {
                true $(&& self.$index.same_structure(&other.$index))*
            }
        }
    )*};
}

tuples! {
    () (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5) (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
