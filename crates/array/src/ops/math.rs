//! Functions of one array.

use keyfold_backend::{DType, Elementwise, Unary};

use crate::dispatch::return_from_one_plan;
use crate::operand::inexact;
use crate::primitives::{DebugPrint, bind, bind_all};
use crate::{Array, stop_gradient, where_};

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident $op:ident $how:ident $input:literal $output:literal;)*) => {$(
        $(#[$doc])*
        ///
        /// ```
        /// # use keyfold_array::prelude::*;
        #[doc = concat!("let y = Array::from(", $input, ").", stringify!($name), "();")]
        #[doc = concat!("assert!((y.item::<f64>() - ", $output, ").abs() < 1e-4);")]
        /// ```
        #[track_caller]
        pub fn $name(&self) -> Self {
            self.$how(Unary::$op)
        }
    )*};
}

impl Array {
    functions! {
        /// The square root. Like the other real functions, it turns integers into floats.
        sqrt Sqrt as_float "9" "3.0";
        /// `e` to the power of each element.
        exp Exp as_float "1.0" "2.7183";
        /// `exp(x) - 1`, accurate near 0.
        expm1 Expm1 as_float "1.0" "1.7183";
        /// The natural logarithm.
        log Log as_float "2.0" "0.6931";
        /// `log(1 + x)`, accurate near 0.
        log1p Log1p as_float "1.0" "0.6931";
        /// The hyperbolic tangent.
        tanh Tanh as_float "1.0" "0.7616";
        /// The sine, of radians.
        sin Sin as_float "1.0" "0.8415";
        /// The cosine, of radians.
        cos Cos as_float "1.0" "0.5403";
        /// The error function.
        erf Erf as_float "1.0" "0.8427";
        /// The inverse of [`Self::erf`].
        erfinv Erfinv as_float "0.5" "0.4769";
        /// Rounded down.
        floor Floor if_float "-1.5" "-2.0";
        /// Rounded up.
        ceil Ceil if_float "-1.5" "-1.0";
        /// Rounded to the nearest integer, with ties to even.
        round Round if_float "2.5" "2.0";
        /// The magnitude, which is real. Its gradient is 1 at a real 0, and 0 at a complex 0.
        abs Abs magnitude "-2" "2.0";
        /// `max(x, 0)`. Its gradient at 0 is 0.
        relu Relu if_number "-2.0" "0.0";
    }

    #[track_caller]
    fn as_float(&self, op: Unary) -> Self {
        bind(Elementwise::Unary(op), [self.to_float()])
    }

    #[track_caller]
    fn if_float(&self, op: Unary) -> Self {
        if self.dtype().is_inexact() { self.as_float(op) } else { self.clone() }
    }

    #[track_caller]
    fn if_number(&self, op: Unary) -> Self {
        if self.dtype() == DType::Bool {
            self.clone()
        } else {
            bind(Elementwise::Unary(op), [self.clone()])
        }
    }

    #[track_caller]
    fn magnitude(&self, op: Unary) -> Self {
        if !self.dtype().is_complex() {
            return self.if_number(op);
        }
        return_from_one_plan!(Self::abs, [self]);
        self.real().hypot(&self.imag())
    }

    /// The array in the type that functions such as `sqrt` give for it.
    #[doc(hidden)]
    #[track_caller]
    pub fn to_float(&self) -> Self {
        self.astype(inexact(self.dtype()))
    }

    /// Each element times itself.
    #[track_caller]
    pub fn square(&self) -> Self {
        self * self
    }

    /// -1, 0 or 1 by each element's sign, and NaN for NaN. A complex number gives its direction.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from([-3, 0, 2]).sign(), Array::from([-1, 0, 1]));
    /// ```
    #[track_caller]
    pub fn sign(&self) -> Self {
        return_from_one_plan!(Self::sign, [self]);
        if self.dtype().is_complex() {
            return self / where_(self.equal(0), 1, self.abs());
        }
        let one = self.scalar_as(1, self.dtype());
        where_(self.greater(0), &one, where_(self.less(0), -&one, stop_gradient(self)))
    }

    /// Rounded to `decimals` places. Integers stay as they are.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from(1.2567).round_to(2), Array::from(1.26));
    /// ```
    #[track_caller]
    pub fn round_to(&self, decimals: u32) -> Self {
        if !self.dtype().is_inexact() {
            return self.clone();
        }
        return_from_one_plan!(Self::round_to, [self], decimals);
        let scale = libm::pow(10.0, decimals.into());
        let scaled = self.astype(self.dtype().promote(DType::F32)) * scale;
        where_(scaled.isfinite(), (scaled.round() / scale).astype(self.dtype()), self)
    }

    /// `1 / (1 + exp(-x))`, with no overflow in the value or the gradient.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from([-200.0, 0.0, 200.0]).sigmoid(), Array::from([0.0, 0.5, 1.0]));
    /// ```
    #[track_caller]
    pub fn sigmoid(&self) -> Self {
        return_from_one_plan!(Self::sigmoid, [self]);
        let x = self.to_float();
        if x.dtype().is_complex() {
            return 1 / (1 + (-x).exp());
        }
        let small = (-x.abs()).exp();
        where_(x.greater_equal(0), 1, &small) / (1 + small)
    }

    /// `log(1 + exp(x))`, with no overflow in the value or the gradient.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from([-200.0, 200.0]).softplus(), Array::from([0.0, 200.0]));
    /// ```
    #[track_caller]
    pub fn softplus(&self) -> Self {
        return_from_one_plan!(Self::softplus, [self]);
        let x = self.to_float();
        let is_above = x.greater_equal(0);
        let size = if x.dtype().is_complex() { where_(&is_above, &x, -&x) } else { x.abs() };
        where_(is_above, &x, 0) + (-size).exp().log1p()
    }

    /// Prints `label` and the array to standard error each time that this point is reached, in
    /// compiled code too. Under `vmap` it prints the entire batch.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let double = jit(|x: Array| {
    ///     x.debug_print("before");
    ///     x * 2
    /// });
    /// assert_eq!(double(Array::from([1, 2])), Array::from([2, 4])); // prints "before: [1 2]"
    /// ```
    #[track_caller]
    pub fn debug_print(&self, label: &str) {
        self.debug_print_between(&format!("{label}: "), "\n");
    }

    /// Like [`Self::debug_print`], with exactly this text around the array.
    #[doc(hidden)]
    #[track_caller]
    pub fn debug_print_between(&self, before: &str, after: &str) {
        let print = DebugPrint { before: before.into(), after: after.into(), ty: self.ty.clone() };
        bind_all(print.into(), vec![self.clone()]);
    }
}
