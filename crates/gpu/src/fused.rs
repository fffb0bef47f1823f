//! A multiply-add that rounds once. A shader's own multiply-add may round twice, and keys would
//! then draw other uniform values than on the CPU.

use crate::code::{Term, Value};
use crate::math::SIGN;

/// A 64-bit number, as its high and low word.
#[derive(Clone, Copy)]
struct Wide<'k>(Value<'k>, Value<'k>);

impl<'k> Wide<'k> {
    fn select(flag: Value<'k>, chosen: Self, otherwise: Self) -> Self {
        Self(flag.select(chosen.0, otherwise.0), flag.select(chosen.1, otherwise.1))
    }

    fn plus(self, other: Self) -> Self {
        let low = self.1 + other.1;
        Self(self.0 + other.0 + low.less(self.1).word(), low)
    }

    fn negated_if(self, flag: Value<'k>) -> Self {
        let zero = 0.of(flag.kernel);
        Self::select(flag, Self(zero - self.0 - (!self.1.equal(0)).word(), zero - self.1), self)
    }

    /// Shifts left by 1 to 32 bits.
    fn left(self, by: u32) -> Self {
        if by == 32 {
            Self(self.1, 0.of(self.1.kernel))
        } else {
            Self((self.0 << by) | (self.1 >> (32 - by)), self.1 << by)
        }
    }

    /// Shifts right by any count. The lowest bit is sticky: it is set if any set bit was shifted
    /// out.
    fn right(self, count: Value<'k>) -> Self {
        let count = count.min(63);
        [32, 16, 8, 4, 2, 1].into_iter().fold(self, |Self(high, low), by| {
            let (shifted, lost) = match by {
                32 => (Self(0.of(count.kernel), high), low),
                _ => (Self(high >> by, (low >> by) | (high << (32 - by))), low << (32 - by)),
            };
            Self::select(
                (count & by).equal(0),
                Self(high, low),
                Self(shifted.0, shifted.1 | (!lost.equal(0)).word()),
            )
        })
    }
}

/// `x * y + z` on the bits of floats. It rounds correctly if the operands and the result are
/// normal.
pub(crate) fn fused_multiply_add<'k>(x: Value<'k>, y: Value<'k>, z: Value<'k>) -> Value<'k> {
    let [(x_power, a), (y_power, b), (z_power, c)] =
        [x, y, z].map(|bits| ((bits >> 23) & 0xff, (bits & 0x7f_ffff) | 0x80_0000));
    let zero = 0.of(x.kernel);
    let cross = Wide(zero, (a >> 16) * (b & 0xffff) + (a & 0xffff) * (b >> 16)).left(16);
    let product = Wide((a >> 16) * (b >> 16), (a & 0xffff) * (b & 0xffff)).plus(cross).left(14);

    // Each term's value is its digits times `2^(power - 314)`.
    let product_power = x_power + y_power;
    let addend_power = z_power + 126;
    let power = product_power.less(addend_power).select(addend_power, product_power);
    let product = product.right(power - product_power);
    let addend = Wide(c << 6, zero).right(power - addend_power);
    let sum = product.negated_if(!(x ^ y).less(SIGN)).plus(addend.negated_if(!z.less(SIGN)));
    let sign = sum.0 & SIGN;
    let size = sum.negated_if(!sum.0.less(SIGN));

    let (Wide(high, low), exponent) =
        [32, 16, 8, 4, 2, 1].into_iter().fold((size, power - 124), |(size, exponent), by| {
            let has_room = (size.0 >> (32 - by)).equal(0);
            (Wide::select(has_room, size.left(by), size), has_room.select(exponent - by, exponent))
        });
    // A tie goes to the even neighbour. A carry from the digits into the exponent is correct too.
    let is_up = !((high & 0xff) | (!low.equal(0)).word() | ((high >> 8) & 1)).less_equal(0x80);
    let exact =
        high.equal(0).select(0, sign | (((exponent - 1) << 23) + (high >> 8) + is_up.word()));

    let is_normal = |exponent: Value<'k>| (exponent - 1).less(254);
    let applies = is_normal(x_power)
        & is_normal(y_power)
        & is_normal(z_power)
        & (is_normal(exponent) | high.equal(0));
    applies.select(exact, x.float().mul_add(y.float(), z.float()).word())
}
