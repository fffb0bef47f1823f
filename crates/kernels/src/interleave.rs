//! Converts between separate frames and a stack in which their bytes are interleaved.

/// Fills `stack` with `run` bytes from each of `depth` frames, and repeats until they are used up.
pub fn interleave<'a>(
    frame: impl Fn(usize) -> &'a [u8],
    [depth, run]: [usize; 2],
    stack: &mut [u8],
) {
    /// The depth is a constant here, so that the loop over a pixel vectorises.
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

/// Copies frame number `index` out of a `stack` that [`interleave`] filled.
pub fn deinterleave(stack: &[u8], [depth, run]: [usize; 2], index: usize, frame: &mut [u8]) {
    match (depth, run) {
        (_, 0) => {}
        // Written as a shift of a complete pixel, the loop vectorises.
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
    fn bytes_are_interleaved_by_frame_and_position() {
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
