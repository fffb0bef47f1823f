//! The instruction sets, and code compiled for each.

#[cfg(target_arch = "x86_64")]
mod avx512;
mod vector;

use std::fmt;
use std::sync::LazyLock;

use fearless_simd::Level;

#[cfg(target_arch = "x86_64")]
pub(crate) use self::avx512::F32x16;
pub(crate) use self::vector::{Token, Vector};

const VARIABLE: &str = "KEYFOLD_SIMD";

/// An instruction set that this processor has. All of them give the same bits.
#[derive(Clone, Copy, Debug)]
pub struct SimdLevel(pub(crate) Isa);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Isa {
    Scalar,
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
}

/// `KEYFOLD_SIMD` names no level that this processor has.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{VARIABLE} is `{found}`, but this processor has: {available}")]
pub struct SimdError {
    found: String,
    available: String,
}

impl SimdLevel {
    /// The levels of this processor, the fastest first.
    pub fn available() -> Vec<Self> {
        #[allow(unused_variables, reason = "other architectures have only the scalar level")]
        let detected = Level::new();
        let levels = [
            #[cfg(target_arch = "x86_64")]
            detected.as_avx2().and_then(avx512::Avx512::detect).map(Isa::Avx512),
            #[cfg(target_arch = "x86_64")]
            detected.as_avx2().map(Isa::Avx2),
            #[cfg(target_arch = "aarch64")]
            detected.as_neon().map(Isa::Neon),
            Some(Isa::Scalar),
        ];
        levels.into_iter().flatten().map(Self).collect()
    }

    /// The level in use: the level that `KEYFOLD_SIMD` names, or else the fastest.
    pub fn current() -> Result<Self, SimdError> {
        static CURRENT: LazyLock<Result<SimdLevel, SimdError>> = LazyLock::new(|| {
            let levels = SimdLevel::available();
            let Some(name) = std::env::var_os(VARIABLE).filter(|name| !name.is_empty()) else {
                return Ok(levels[0]);
            };
            let names: Vec<String> = levels.iter().map(SimdLevel::to_string).collect();
            let position = names.iter().position(|known| name.eq_ignore_ascii_case(known));
            position.map(|position| levels[position]).ok_or_else(|| SimdError {
                found: name.to_string_lossy().into_owned(),
                available: names.join(", "),
            })
        });
        CURRENT.clone()
    }

    /// Whether plans of this level can become machine code.
    pub(crate) fn has_emitter(self) -> bool {
        cfg!(all(target_os = "linux", target_arch = "x86_64")) && !matches!(self.0, Isa::Scalar)
    }

    /// Whether a vector has 512 bits.
    pub(crate) fn has_wide_vectors(self) -> bool {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(_) => true,
            _ => false,
        }
    }

    /// The current level, for code that cannot fail. The next plan reports a bad `KEYFOLD_SIMD`.
    pub(crate) fn current_or_scalar() -> Self {
        Self::current().unwrap_or(Self(Isa::Scalar))
    }

    /// Runs `body` compiled for this level. `body` and all that it calls must be
    /// `#[inline(always)]`.
    #[inline(always)]
    pub(crate) fn vectorize(self, body: impl FnOnce()) {
        match self.0 {
            Isa::Scalar => out_of_line(body),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(simd) => simd.vectorize(body),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(simd) => simd.vectorize(body),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(simd) => simd.vectorize(body),
        }
    }

    /// Like [`Self::vectorize`] without a version for AVX-512, for a kernel with so many types that
    /// it would take long to compile.
    #[inline(always)]
    pub(crate) fn vectorize_narrowly(self, body: impl FnOnce()) {
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = match self.0 {
            Isa::Scalar => None,
            Isa::Avx2(simd) => Some(simd),
            Isa::Avx512(wide) => Some(wide.narrow()),
        } {
            return simd.vectorize(body);
        }
        out_of_line(body);
    }
}

/// Keeps the scalar body's stack frame out of the path to the other levels.
#[inline(never)]
pub(crate) fn out_of_line(body: impl FnOnce()) {
    body();
}

impl fmt::Display for SimdLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Isa::Scalar => "scalar",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(_) => "neon",
        })
    }
}

/// Runs a statement compiled for a level, with a `fearless_simd` token, for kernels that use explicit
/// vectors. All that it calls must be `#[inline(always)]`.
macro_rules! with_token {
    ($level:expr, $simd:ident => $body:expr) => {
        match $level.0 {
            $crate::simd::Isa::Scalar => {
                let $simd = fearless_simd::Fallback::new();
                $crate::simd::out_of_line(
                    #[inline(always)]
                    || $body,
                )
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2($simd) => $crate::simd::Token::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512(wide) => {
                let $simd = wide.narrow();
                $crate::simd::Token::vectorize(
                    wide,
                    #[inline(always)]
                    || $body,
                )
            }
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::Neon($simd) => $crate::simd::Token::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
        }
    };
}

pub(crate) use with_token;
