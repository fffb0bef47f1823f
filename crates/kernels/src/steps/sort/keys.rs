//! Signed integers that sort as the elements should.

use bytemuck::Pod;

pub(super) trait Key: Pod + Ord + Send + Sync {
    /// An unsigned integer of the same width and order.
    fn unsigned(self) -> u64;

    /// The lesser and the greater key, in a form that vectorises.
    fn in_order(x: Self, y: Self) -> [Self; 2];
}

impl Key for i32 {
    #[inline(always)]
    fn unsigned(self) -> u64 {
        ((self ^ Self::MIN) as u32).into()
    }

    #[inline(always)]
    fn in_order(x: Self, y: Self) -> [Self; 2] {
        [x.min(y), x.max(y)]
    }
}

impl Key for i64 {
    #[inline(always)]
    fn unsigned(self) -> u64 {
        (self ^ Self::MIN) as u64
    }

    /// AVX2 compares 64-bit integers, but has no minimum of them.
    #[inline(always)]
    fn in_order(x: Self, y: Self) -> [Self; 2] {
        let change = (x ^ y) & -Self::from(x > y);
        [x ^ change, y ^ change]
    }
}

pub(super) trait Sortable: Pod + Send + Sync {
    type Key: Key;

    /// The keys that several bit patterns share.
    const TIED_KEYS: &[Self::Key] = &[];

    fn key(self) -> Self::Key;

    /// The bits of an element that has this key.
    fn bits_of(key: Self::Key) -> Self::Key;

    /// Whether [`Self::bits_of`] may not give this element back.
    #[inline(always)]
    fn loses_bits_as_a_key(self) -> bool {
        false
    }
}

macro_rules! sortable {
    ($($signed:ident $unsigned:ident $float:ident),*) => {$(
        impl Sortable for $signed {
            type Key = Self;

            #[inline(always)]
            fn key(self) -> Self {
                self
            }

            #[inline(always)]
            fn bits_of(key: Self) -> Self {
                key
            }
        }

        impl Sortable for $unsigned {
            type Key = $signed;

            #[inline(always)]
            fn key(self) -> $signed {
                self as $signed ^ $signed::MIN
            }

            #[inline(always)]
            fn bits_of(key: $signed) -> $signed {
                key ^ $signed::MIN
            }
        }

        impl Sortable for $float {
            type Key = $signed;

            const TIED_KEYS: &[$signed] = &[0, $signed::MAX];

            #[inline(always)]
            fn key(self) -> $signed {
                // Adding zero turns -0 into 0, and the function of the bits is its own inverse.
                let key = Self::bits_of((self + 0.0).to_bits() as $signed);
                if self.is_nan() { $signed::MAX } else { key }
            }

            /// Negative floats fall as their bits rise, so all their bits but the sign are flipped.
            #[inline(always)]
            fn bits_of(key: $signed) -> $signed {
                if key < 0 { key ^ $signed::MAX } else { key }
            }

            #[inline(always)]
            fn loses_bits_as_a_key(self) -> bool {
                self.is_nan() | (self.to_bits() == (-0.0 as $float).to_bits())
            }
        }
    )*};
}

sortable!(i32 u32 f32, i64 u64 f64);
