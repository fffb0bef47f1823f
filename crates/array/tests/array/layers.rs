//! The kernels behind convolutions and layer normalisation, under every transformation.

use keyfold_array::prelude::*;
use keyfold_array::{Padding, make_graph};

use crate::assert_close;

/// The reference is double precision, which uses plain operations that the property tests cover.
#[test]
fn standardize_agrees_with_its_formula_to_the_second_derivative() {
    for shape in [[2, 1, 3], [3, 9, 8], [2, 17, 21]] {
        let [ours, plain] = [DType::F32, DType::F64].map(|dtype| {
            let [x, weights] =
                Key::new(0).split().map(|key| random::normal(key, shape).astype(dtype));
            let loss = |x: Array| (x.standardize(0.1).sin() * weights.get(0)).sum();
            let curvature = grad(|x: Array| (grad(loss)(x).sin() * weights.get(1)).sum());
            let all = |x: Array| [x.standardize(0.1), grad(loss)(x.clone()), curvature(x)];
            tree::map(&jit(vmap(all))(x), |leaf| leaf.astype(DType::F64))
        });
        assert_close(&ours, &plain, 1e-5);
    }
}

#[test]
fn a_convolution_is_a_sum_of_shifted_products_whatever_the_length_of_its_rows() {
    for channels in [1, 2, 3, 5, 9, 11, 30] {
        let images = random::randint(Key::new(0), [2, 4, 7, channels], -3, 4).astype(DType::F32);
        let filters = random::randint(Key::new(1), [2, 3, channels, 5], -3, 4).astype(DType::F32);
        let ours =
            |(images, filters): (Array, Array)| images.conv2d(&filters, [1, 2], Padding::Valid);
        let plain = |(images, filters): (Array, Array)| {
            let term = |at: usize| {
                let row = at / 3;
                let column = at % 3;
                images
                    .get(s![.., row..row + 3, column..column + 5;2])
                    .matmul(&filters.get(s![row, column]))
            };
            (1..6).fold(term(0), |sum, at| sum + term(at))
        };
        let [ours, plain] = [&ours as &dyn Fn(_) -> _, &plain].map(|convolve| {
            let both = (images.clone(), filters.clone());
            (convolve(both.clone()), jit(grad(|both| convolve(both).square().sum()))(both))
        });
        assert_eq!(ours, plain, "{channels} channels");
    }
}

/// Integers keep every sum exact, and double precision multiplies the matrix of all patches.
#[test]
fn a_convolution_of_bytes_agrees_with_its_patches_under_every_transformation() {
    let bytes = random::randint(Key::new(0), [2, 3, 4, 9, 8], 0, 3).astype(DType::U8);
    let filters = random::randint(Key::new(1), [2, 3, 2, 4, 6], -1, 2);
    let [ours, plain] = [DType::F32, DType::F64].map(|dtype| {
        let images = |bytes: &Array| bytes.moveaxis(1, -1).astype(dtype) / 0.5;
        let loss = |(images, filters): (Array, Array)| {
            images.conv2d(&filters, [2, 1], Padding::Valid).square().sum() / 2
        };
        let all = |(bytes, filters): (Array, Array)| {
            let both = (images(&bytes), filters.astype(dtype));
            let curvature = grad(|both| {
                let (of_images, of_filters) = grad(loss)(both);
                of_images.sum() + of_filters.sum()
            });
            (grad(loss)(both.clone()), curvature(both))
        };
        let first = (bytes.get(0), filters.get(0));
        let with_shared_filters = vmap_axes(all, (0, None), 0)((bytes.clone(), filters.get(0)));
        let results = [
            jit(all)(first),
            jit(vmap(all))((bytes.clone(), filters.clone())),
            with_shared_filters,
        ];
        tree::map(&results, |leaf| leaf.astype(DType::F64))
    });
    assert_eq!(ours, plain);
}

#[test]
fn a_convolution_builds_no_patches_no_floats_of_its_bytes_and_no_unread_gradient() {
    let step = |(bytes, filters): (Array, Array)| {
        let images = bytes.astype(DType::F32) / 255;
        grad(|filters| images.conv2d(&filters, [2, 2], Padding::Valid).square().sum())(filters)
    };
    let bytes = Array::zeros_as([8, 20, 20, 4], DType::U8);
    let kernels = make_graph(step)((bytes, Array::ones([4, 4, 4, 16]))).kernels();
    assert_eq!(kernels.matches("u8[8, 20, 20, 4]").count(), 2, "{kernels}");
    assert!(
        !["patches", "astype", "of the images"].iter().any(|it| kernels.contains(it)),
        "{kernels}"
    );
}

#[test]
#[should_panic(expected = "conv2d: a window of [3, 3] does not fit in [2, 5] pixels")]
fn a_filter_larger_than_the_image_is_refused() {
    _ = Array::ones([2, 5, 1]).conv2d(&Array::ones([3, 3, 1, 1]), [1, 1], Padding::Valid);
}
