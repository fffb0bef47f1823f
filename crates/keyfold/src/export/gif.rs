use gif::{Encoder, Repeat};
use keyfold_envs::Frame;
use keyfold_rl::Fault;

use super::pixels::{canvas_for, draw};

/// Viewers slow down any frame of fewer hundredths of a second.
const SHORTEST: f64 = 2.0;
/// A frame with too many colours has its palette chosen from one pixel in so many.
const SAMPLING: i32 = 10;

/// The bytes of a GIF that plays `frames` in a loop, at the size of the first. A side must be from 1
/// to 4,096 pixels. Each frame has its own 256 colours, and of over 50 a second some are left out.
///
/// ```
/// let frame = keyfold::envs::Frame::new(20, 20).circle([10.0, 10.0], 5.0, [204, 0, 0]);
/// assert!(keyfold::export::to_gif(&[frame])?.starts_with(b"GIF89a"));
/// # Ok::<(), keyfold::rl::Fault>(())
/// ```
pub fn to_gif(frames: &[Frame]) -> Result<Vec<u8>, Fault> {
    let first @ &Frame { width, height, .. } = frames.first().ok_or("there are no frames")?;
    let mut canvas = canvas_for(first)?;
    let mut encoder = Encoder::new(Vec::new(), width, height, &[])?;
    encoder.set_repeat(Repeat::Infinite)?;
    // The hundredths of a second that have passed and have not been shown.
    let mut owed = 0.0;
    for (at, frame) in frames.iter().enumerate() {
        owed += 100.0 * frame.seconds;
        if owed.round() < SHORTEST && at + 1 < frames.len() {
            continue;
        }
        draw(frame, &mut canvas);
        let mut picture = gif::Frame::from_rgba_speed(width, height, canvas.data_mut(), SAMPLING);
        picture.delay = owed.round().max(SHORTEST) as u16;
        owed -= owed.round();
        encoder.write_frame(&picture)?;
    }
    Ok(encoder.into_inner()?)
}
