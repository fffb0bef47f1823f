use gif::{Encoder, Repeat};
use keyfold_envs::Frame;
use keyfold_rl::Fault;

use super::pixels::{canvas_for, draw};

/// The palette has six evenly spaced levels of each primary.
const LEVEL: u8 = 51;

/// The bytes of a GIF that plays `frames` in a loop, in 216 fixed colours, at the size of the
/// first. A side must be from 1 to 4,096 pixels.
///
/// ```
/// let frame = keyfold::envs::Frame::new(20, 20).circle([10.0, 10.0], 5.0, [204, 0, 0]);
/// assert!(keyfold::export::to_gif(&[frame])?.starts_with(b"GIF89a"));
/// # Ok::<(), keyfold::rl::Fault>(())
/// ```
pub fn to_gif(frames: &[Frame]) -> Result<Vec<u8>, Fault> {
    let first @ &Frame { width, height, .. } = frames.first().ok_or("there are no frames")?;
    let mut canvas = canvas_for(first)?;
    let palette: Vec<u8> =
        (0..216).flat_map(|at| [at / 36, at / 6 % 6, at % 6].map(|level| level * LEVEL)).collect();
    let mut encoder = Encoder::new(Vec::new(), width, height, &palette)?;
    encoder.set_repeat(Repeat::Infinite)?;
    for (at, frame) in frames.iter().enumerate() {
        draw(frame, &mut canvas);
        let level = |value: u8| value.saturating_add(LEVEL / 2) / LEVEL;
        let pixels = canvas
            .pixels()
            .iter()
            .map(|pixel| 36 * level(pixel.red()) + 6 * level(pixel.green()) + level(pixel.blue()));
        let mut picture =
            gif::Frame::from_indexed_pixels(width, height, pixels.collect::<Vec<u8>>(), None);
        // Viewers slow down anything under two hundredths of a second. The last frame lingers.
        let least = if at + 1 == frames.len() { 100 } else { 2 };
        picture.delay = ((frame.seconds * 100.0).round() as u16).max(least);
        encoder.write_frame(&picture)?;
    }
    Ok(encoder.into_inner()?)
}
