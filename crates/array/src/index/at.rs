use keyfold_backend::{DType, Reduction};

use super::planned::Update;
use super::selection::Selection;
use super::{Index, IntoIndices, Item, OutOfBounds};
use crate::axes::broadcast_shapes;
use crate::operand::result_type;
use crate::{Array, Operand, where_};

impl Array {
    /// The part at `index`: NumPy's `x[index]`. A position out of range reads the nearest element.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.get(-1), Array::from([3, 4]));
    /// assert_eq!(x.get(s![.., 0]), Array::from([1, 3]));
    /// assert_eq!(x.get(x.greater(1)), Array::from([2, 3, 4]));
    /// ```
    #[track_caller]
    pub fn get(&self, index: impl IntoIndices) -> Self {
        let index = index.into_indices();
        match self.copy_directly(&index) {
            Some(part) => part,
            None => self.at(index).apply(None),
        }
    }

    /// The part at `index`, to read or to update in a new array.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::arange(4);
    /// assert_eq!(x.at(0).set(10), Array::from([10, 1, 2, 3]));
    /// assert_eq!(x.at(s![..;2]).add(5), Array::from([5, 1, 7, 3]));
    /// assert_eq!(x, Array::from([0, 1, 2, 3]));
    /// ```
    pub fn at(&self, index: impl IntoIndices) -> At {
        self.clone().into_at(index)
    }

    /// Like [`Self::at`], but an update reuses the memory if no other array shares it.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let mut squares = Array::zeros([3]);
    /// for i in 0..3 {
    ///     squares = squares.into_at(i).set(i * i);
    /// }
    /// assert_eq!(squares, Array::from([0.0, 1.0, 4.0]));
    /// ```
    pub fn into_at(self, index: impl IntoIndices) -> At {
        At { array: self, index: index.into_indices(), mode: None }
    }
}

/// A part of an array, from [`Array::at`].
///
/// An update's values broadcast to the part and must promote to the array's type. An update skips
/// positions out of range. If a position is repeated, all of its values apply, and `set` keeps the
/// last.
#[derive(Clone, Debug)]
#[must_use = "this only names a part; `get` reads it, and updates such as `set` give a new array"]
pub struct At {
    pub(super) array: Array,
    pub(super) index: Vec<Index>,
    pub(super) mode: Option<OutOfBounds>,
}

#[expect(clippy::should_implement_trait, reason = "`add` is JAX's name, and no operator")]
impl At {
    /// Chooses what a position out of range does.
    ///
    /// ```
    /// # use keyfold_array::{OutOfBounds, prelude::*};
    /// let x = Array::from([1, 2]);
    /// assert_eq!(x.at(9).mode(OutOfBounds::FillWith((-1).into())).get(), Array::from(-1));
    /// assert_eq!(x.at(9).mode(OutOfBounds::Clip).set(5), Array::from([1, 5]));
    /// ```
    pub fn mode(self, mode: OutOfBounds) -> Self {
        Self { mode: Some(mode), ..self }
    }

    /// The part itself.
    #[track_caller]
    pub fn get(self) -> Array {
        match self.array.copy_directly(&self.index) {
            Some(part) => part,
            None => self.apply(None),
        }
    }

    /// The array with `values` in the part.
    #[track_caller]
    pub fn set(self, values: impl Into<Operand>) -> Array {
        self.update("at.set", None, values.into())
    }

    /// The array with `values` added to the part.
    #[track_caller]
    pub fn add(self, values: impl Into<Operand>) -> Array {
        self.update("at.add", Some(Reduction::Sum), values.into())
    }

    /// The array with `values` subtracted from the part.
    #[track_caller]
    pub fn subtract(self, values: impl Into<Operand>) -> Array {
        let negated = -self.converted("at.subtract", values.into());
        self.update("at.subtract", Some(Reduction::Sum), negated.into())
    }

    /// The array with the part multiplied by `values`.
    #[track_caller]
    pub fn multiply(self, values: impl Into<Operand>) -> Array {
        self.update("at.multiply", Some(Reduction::Prod), values.into())
    }

    /// The array, as floats, with the part divided by `values`.
    #[track_caller]
    pub fn divide(self, values: impl Into<Operand>) -> Array {
        let array = self.array.to_float();
        let ones = Self { array: array.ones_like(), ..self };
        array / ones.update("at.divide", Some(Reduction::Prod), values.into())
    }

    /// The array with the part raised to the power `values`.
    #[track_caller]
    pub fn power(self, values: impl Into<Operand>) -> Array {
        let ones = Self { array: self.array.ones_like(), ..self };
        self.array.power(ones.update("at.power", Some(Reduction::Prod), values.into()))
    }

    /// The array with the part lowered to `values` where they are less.
    #[track_caller]
    pub fn min(self, values: impl Into<Operand>) -> Array {
        self.update("at.min", Some(Reduction::Min), values.into())
    }

    /// The array with the part raised to `values` where they are greater.
    #[track_caller]
    pub fn max(self, values: impl Into<Operand>) -> Array {
        self.update("at.max", Some(Reduction::Max), values.into())
    }

    #[track_caller]
    fn converted(&self, operation: &str, values: Operand) -> Array {
        let operands = [(&self.array).into(), values];
        let dtype = self.array.dtype();
        let common = result_type(&operands);
        assert!(
            common == dtype,
            "{operation}: {} cannot hold {common} values; convert one side with `astype`",
            self.array.ty
        );
        let [_, values] = operands;
        values.into_array(operation, dtype, self.array.device)
    }

    #[track_caller]
    fn update(self, operation: &'static str, op: Option<Reduction>, values: Operand) -> Array {
        let values = self.converted(operation, values);
        crate::device::common_device(&operation, [self.array.device, values.device]);
        // Writing one scalar needs no count of the mask's true elements, so the mask may be traced.
        if let [Index(Item::Array(mask))] = &self.index[..]
            && mask.dtype() == DType::Bool
            && self.array.shape().starts_with(mask.shape())
            && values.ndim() == 0
        {
            let mask = mask.expand_dims((mask.ndim()..self.array.ndim()).collect::<Vec<_>>());
            return where_(
                mask,
                self.array.at(Index::ELLIPSIS).update(operation, op, values.into()),
                self.array,
            );
        }
        self.apply(Some((operation, op, values)))
    }

    /// Like [`Self::apply`], one operation after another.
    #[track_caller]
    pub(super) fn apply_directly(self, update: Option<Update>) -> Array {
        let selection = Selection::new(&self.array, self.index, self.mode);
        let Some((operation, op, values)) = update else { return selection.read(&self.array) };
        let spare = values.ndim().saturating_sub(selection.shape.len());
        let fits = values.shape()[..spare].iter().all(|&len| len == 1)
            && broadcast_shapes(&[&values.shape()[spare..], &selection.shape]).as_ref()
                == Ok(&selection.shape);
        assert!(
            fits,
            "{operation}: values of shape {:?} do not broadcast to the part, {:?}",
            values.shape(),
            selection.shape
        );
        selection.write(self.array, op, values.reshape(&values.shape()[spare..]))
    }
}
