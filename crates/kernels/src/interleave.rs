//! Between frames that each lie in one piece, and a stack in which they take turns.

/// Fills `stack` with `run` bytes of each of `depth` frames in turn, until they are used up.
pub fn interleave<'a>(
    frame: impl Fn(usize) -> &'a [u8],
    [depth, run]: [usize; 2],
    stack: &mut [u8],
) {
    /// With its length known, a pixel's loop vectorises.
    fn of_bytes<const DEPTH: usize>(frames: [&[u8]; DEPTH], stack: &mut [u8]) {
        let pixels = stack.as_chunks_mut::<DEPTH>().0;
        let frames = frames.map(|frame| &frame[..pixels.len()]);
        for (at, pixel) in pixels.iter_mut().enumerate() {
            (0..DEPTH).for_each(|index| pixel[index] = frames[index][at]);
        }
    }

    match (depth, run) {
        (_, 0) => {}
        (2, 1) => of_bytes::<2>(std::array::from_fn(frame), stack),
        (4, 1) => of_bytes::<4>(std::array::from_fn(frame), stack),
        (_, 1) => (0..depth).for_each(|index| {
            let places = stack.iter_mut().skip(index).step_by(depth);
            places.zip(frame(index)).for_each(|(place, &byte)| *place = byte);
        }),
        _ => (0..depth).for_each(|index| {
            let places = stack.chunks_exact_mut(run).skip(index).step_by(depth);
            places
                .zip(frame(index).chunks(run))
                .for_each(|(place, run)| place.copy_from_slice(run));
        }),
    }
}

/// Fills `frame` with the one at `index` among those that [`interleave`] put in `stack`.
pub fn deinterleave(stack: &[u8], [depth, run]: [usize; 2], index: usize, frame: &mut [u8]) {
    match (depth, run) {
        (_, 0) => {}
        // As a shift of whole pixels, this vectorises.
        (2, 1) => (frame.iter_mut().zip(stack.as_chunks().0))
            .for_each(|(byte, &pixel)| *byte = (u16::from_le_bytes(pixel) >> (8 * index)) as u8),
        (4, 1) => (frame.iter_mut().zip(stack.as_chunks().0))
            .for_each(|(byte, &pixel)| *byte = (u32::from_le_bytes(pixel) >> (8 * index)) as u8),
        (_, 1) => (frame.iter_mut().zip(stack.chunks_exact(depth)))
            .for_each(|(byte, pixel)| *byte = pixel[index]),
        _ => (frame.chunks_exact_mut(run).zip(stack.chunks_exact(depth * run)))
            .for_each(|(own, all)| own.copy_from_slice(&all[index * run..][..run])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_goes_where_its_frame_and_its_position_say() {
        for (depth, run) in (1..6).flat_map(|depth| (1..4).map(move |run| (depth, run))) {
            let frames: Vec<Vec<u8>> = (0..depth)
                .map(|frame| (0..7 * run).map(|at| (40 * frame + at) as u8).collect())
                .collect();
            let mut stack = vec![0; depth * 7 * run];
            interleave(|index| &frames[index], [depth, run], &mut stack);
            for (at, &byte) in stack.iter().enumerate() {
                assert_eq!(byte, frames[at / run % depth][at / run / depth * run + at % run]);
            }
            for (index, expected) in frames.iter().enumerate() {
                let mut frame = vec![0; 7 * run];
                deinterleave(&stack, [depth, run], index, &mut frame);
                assert_eq!(frame, *expected);
            }
        }
    }
}
