//! What an index means for an array of a given shape.

use keyfold_backend::{DType, Reduction, Span};
use smallvec::SmallVec;

use super::rows::{Rows, from_start, positions};
use super::{End, Index, Item, OutOfBounds};
use crate::Array;
use crate::axes::{around, broadcast_shapes, inverse};
use crate::types::Shape;

/// A window of the array, and perhaps rows picked from that window.
pub(super) struct Selection {
    spans: SmallVec<[Span; 4]>,
    /// The window's shape, with new axes and without the axes that a position removes.
    window_shape: Shape,
    picks: Option<Picks>,
    /// The shape of what is selected.
    pub shape: Shape,
}

struct Picks {
    /// The order of the window's axes that brings the indexed axes together.
    order: Shape,
    /// The window in that order as `[batch, rows, width]`.
    table: [usize; 3],
    count: usize,
    rows: Rows,
}

impl Selection {
    #[track_caller]
    pub fn new(array: &Array, index: Vec<Index>, mode: Option<OutOfBounds>) -> Self {
        let items = expand_index(array, index);
        let is_picked = |(item, len): &(Item, usize)| match item {
            Item::Position(position) => !(-(*len as i64)..*len as i64).contains(position),
            item => matches!(item, Item::Array(_)),
        };
        // If any item is an array or is out of range, every position is treated as an array.
        let has_picks = items.iter().any(is_picked);
        let mut spans = SmallVec::<[Span; 4]>::new();
        let mut window_shape = Shape::new();
        let mut picked = Vec::new();
        let mut picked_axes = Vec::new();
        let mut picked_items = Vec::new();
        for (place, (item, len)) in items.into_iter().enumerate() {
            let along = match item {
                Item::Ellipsis => continue,
                Item::NewAxis => {
                    window_shape.push(1);
                    continue;
                }
                Item::Slice { start, end, step } => {
                    spans.push(span(start, end, step, len));
                    window_shape.push(spans[spans.len() - 1].len);
                    continue;
                }
                Item::Position(position) if !has_picks => {
                    spans.push(Span::range(position.rem_euclid(len as i64) as usize, 1));
                    continue;
                }
                Item::Position(position) => array.position(position),
                Item::Array(along) => along,
            };
            picked.push((from_start(&positions("index", &along), len), len));
            picked_axes.push(window_shape.len());
            picked_items.push(place);
            spans.push(Span::range(0, len));
            window_shape.push(len);
        }
        if !has_picks {
            return Self { spans, shape: window_shape.clone(), window_shape, picks: None };
        }

        let shapes: Vec<&[usize]> = picked.iter().map(|(along, _)| along.shape()).collect();
        let common = match broadcast_shapes(&shapes) {
            Ok(common) => common,
            Err(problem) => panic!("index: the index arrays' {problem}"),
        };
        // As in NumPy, the index arrays' axes replace adjacent picked axes, and otherwise go first.
        let together = picked_items.windows(2).all(|pair| pair[1] == pair[0] + 1);
        let first = if together { picked_axes[0] } else { 0 };
        let mut order: Shape =
            (0..window_shape.len()).filter(|axis| !picked_axes.contains(axis)).collect();
        order.insert_from_slice(first, &picked_axes);
        let ordered: Shape = order.iter().map(|&axis| window_shape[axis]).collect();
        let table = around(&ordered, first..first + picked.len());
        let count = common.iter().product();
        let spread = |each: Array| {
            each.broadcast_to(&common).reshape([1, count]).broadcast_to([table[0], count])
        };
        let shape = [&ordered[..first], &common, &ordered[first + picked.len()..]].concat().into();
        let picks = Picks { order, table, count, rows: Rows::new(&picked, mode, spread) };
        Self { spans, window_shape, picks: Some(picks), shape }
    }

    #[track_caller]
    pub fn read(&self, array: &Array) -> Array {
        let window = array.window(&self.spans).reshape(&self.window_shape);
        let Some(picks) = &self.picks else { return window };
        let table = window.permute_dims(&picks.order[..]).reshape(picks.table);
        picks.rows.read("index", table).reshape(&self.shape)
    }

    /// `array` with `values` written to the selection, or combined with it by `op`. `values`
    /// broadcasts to the selection's shape, and has the array's type.
    #[track_caller]
    pub fn write(&self, array: Array, op: Option<Reduction>, values: Array) -> Array {
        let sliced: Shape = self.spans.iter().map(|span| span.len).collect();
        let Some(picks) = &self.picks else {
            let updated = match op {
                None => values.broadcast_to(&self.shape),
                Some(Reduction::Sum) => self.read(&array) + values,
                Some(Reduction::Prod) => self.read(&array) * values,
                Some(Reduction::Max) => self.read(&array).maximum(values),
                Some(Reduction::Min) => self.read(&array).minimum(values),
            };
            return array.with_window(&self.spans, &updated.reshape(sliced));
        };
        let ordered =
            array.window(&self.spans).reshape(&self.window_shape).permute_dims(&picks.order[..]);
        let ordered_shape = ordered.ty.shape.clone();
        let table = ordered.reshape(picks.table);
        // If the table is all of the array, it must have no other owner, or it would be copied.
        let outside = (!array.is_covered_by(&self.spans)).then_some(array);
        drop(ordered);
        let updates =
            values.broadcast_to(&self.shape).reshape([picks.table[0], picks.count, picks.table[2]]);
        let updated = picks.rows.write(op, table, updates).reshape(ordered_shape);
        let window = updated.permute_dims(&inverse(&picks.order)[..]).reshape(sliced);
        match outside {
            Some(array) => array.with_window(&self.spans, &window),
            None => window,
        }
    }
}

impl Array {
    /// A position in this array as an `i32` scalar. A position that is out of range stays so.
    pub(super) fn position(&self, position: i64) -> Self {
        self.scalar_as(position.clamp(i32::MIN.into(), i32::MAX.into()), DType::I32)
    }
}

/// One item for each axis, with its length, and with masks turned into positions. New axes and
/// the ellipsis stay as markers.
#[track_caller]
fn expand_index(array: &Array, index: Vec<Index>) -> SmallVec<[(Item, usize); 6]> {
    let shape = array.shape();
    let axes_taken = |Index(item): &Index| match item {
        Item::NewAxis | Item::Ellipsis => 0,
        Item::Array(mask) if mask.dtype() == DType::Bool => mask.ndim(),
        _ => 1,
    };
    let taken: usize = index.iter().map(axes_taken).sum();
    assert!(taken <= shape.len(), "index: {taken} axes are indexed, but the shape is {shape:?}");
    let ellipses = index.iter().filter(|Index(item)| matches!(item, Item::Ellipsis)).count();
    assert!(ellipses <= 1, "index: there are {ellipses} ellipses, and one is the most");
    let implied = (ellipses == 0).then_some(Index::ELLIPSIS);

    let mut expanded_items = SmallVec::new();
    let mut axis = 0;
    for Index(item) in index.into_iter().chain(implied) {
        match item {
            Item::NewAxis => expanded_items.push((item, 1)),
            Item::Ellipsis => {
                expanded_items.push((item, 0));
                let lens = &shape[axis..][..shape.len() - taken];
                expanded_items.extend(lens.iter().map(|&len| (Index::from(..).0, len)));
                axis += lens.len();
            }
            Item::Array(mask) if mask.dtype() == DType::Bool => {
                let covered = &shape[axis..][..mask.ndim()];
                assert!(
                    mask.shape() == covered && mask.ndim() > 0,
                    "index: a mask of shape {:?} does not fit shape {shape:?} at axis {axis}",
                    mask.shape()
                );
                let positions = true_positions(&mask).into_iter().map(Item::Array);
                expanded_items.extend(positions.zip(covered.iter().copied()));
                axis += covered.len();
            }
            item => {
                expanded_items.push((item, shape[axis]));
                axis += 1;
            }
        }
    }
    expanded_items
}

/// For each axis of `mask`, the positions of its true elements.
#[track_caller]
fn true_positions(mask: &Array) -> Vec<Array> {
    let Some(flags) = mask.buffer() else {
        panic!(
            "index: the result's shape depends on the values of this mask, which is traced; use \
             `where_`, or make the mask outside the transformation"
        )
    };
    let found = marked(flags.as_slice());
    let along = |axis: usize| {
        let [_, len, inner] = around(mask.shape(), axis..axis + 1).map(|len| len as i32);
        let positions = match mask.ndim() {
            1 => Array::from_slice(&found, [found.len()]),
            _ => Array::from(Vec::from_iter(found.iter().map(|at| at / inner % len))),
        };
        Array { device: mask.device, ..positions }
    };
    (0..mask.ndim()).map(along).collect()
}

/// The positions of the true flags. Each position is written, and kept only if its flag is set,
/// since a branch on random flags would be mispredicted.
pub(super) fn marked(flags: &[bool]) -> Vec<i32> {
    let mut positions = vec![0; flags.len() + 1];
    let mut count = 0;
    for (position, &flag) in (0..).zip(flags) {
        positions[count] = position;
        count += usize::from(flag);
    }
    positions.truncate(count);
    positions
}

/// The positions of a slice along an axis of `len`, by Python's rules.
#[inline]
#[track_caller]
pub(super) fn span(start: Option<i64>, end: End, step: i64, len: usize) -> Span {
    assert!(step != 0, "index: a slice's step cannot be 0");
    let len = len as i64;
    let step = step.clamp(-(1 << 32), 1 << 32);
    let (least, most) = if step > 0 { (0, len) } else { (-1, len - 1) };
    let (from, to) = if step > 0 { (least, most) } else { (most, least) };
    let from_start = |position: i64| if position < 0 { position + len } else { position };
    let start = start.map_or(from, from_start).clamp(least, most);
    let stop = match end {
        End::Open => to,
        End::Before(position) => from_start(position),
        End::Through(position) => from_start(position).saturating_add(step.signum()),
    };
    let distance = stop.clamp(least, most) - start;
    match if step == 1 { distance } else { (distance + step - step.signum()) / step } {
        ..=0 => Span::range(0, 0),
        1 => Span::range(start as usize, 1),
        count => Span { start: start as usize, step: step as isize, len: count as usize },
    }
}
