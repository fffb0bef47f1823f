use super::*;

/// This test runs every instruction set's tiles on emulated vectors, so it works on any machine.
#[test]
fn every_tiling_gives_the_bits_of_a_plain_loop() {
    for (m, k, n) in [
        (1, 1, 1),
        (2, 5, 70),
        (13, 300, 17),
        (300, 9, 130),
        (7, 0, 3),
        (31, 33, 64),
        (150, 1024, 77),
    ] {
        let values = |len: usize| (0..len).map(|i| libm::sinf(i as f32)).collect::<Vec<_>>();
        let mut a = values(m * k);
        let mut b = values(k * n);
        let mut bias = values(n);
        let element = |at: usize| {
            let terms = (0..k).map(|inner| (a[at / n * k + inner], b[at % n * k + inner]));
            terms.fold(0.0, |sum, (x, y)| x.mul_add(y, sum)) + bias[at % n]
        };
        let expected: Vec<f32> = (0..m * n).map(element).collect();
        for run in [
            Product::run_with::<_, fearless_simd::f32x4<_>, 32>,
            Product::run_with::<_, fearless_simd::f32x8<_>, 16>,
            Product::run_with::<_, fearless_simd::f32x16<_>, 32>,
        ] {
            let mut c = vec![f32::NAN; m * n];
            let mut scratch = vec![0.0; scratch_bytes(m, k) / 4];
            let product = Product {
                a: Matrix { start: a.as_mut_ptr(), row: k as isize, column: 1 },
                b: Matrix { start: b.as_mut_ptr(), row: 1, column: k as isize },
                c: Matrix { start: c.as_mut_ptr(), row: n as isize, column: 1 },
                then: Some((
                    Epilogue::Bias,
                    Matrix { start: bias.as_mut_ptr(), row: 0, column: 1 },
                )),
                scratch: scratch.as_mut_ptr(),
                m,
                k,
                n,
            };
            // SAFETY: each vector has the size that the product is told.
            unsafe { run(&product, Fallback::new(), Pass::First) };
            assert_eq!(c, expected, "[{m}, {k}] x [{k}, {n}]");
        }
    }
}
