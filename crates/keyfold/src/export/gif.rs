use gif::{Encoder, Repeat};
use keyfold_envs::{Frame, Shape};
use keyfold_rl::Fault;
use tiny_skia::{Color, FillRule, LineCap, Paint, PathBuilder, Pixmap, Stroke, Transform};

/// The palette has six evenly spaced levels of each primary.
const LEVEL: u8 = 51;
const LONGEST_SIDE: u16 = 4096;

/// The bytes of a GIF that plays `frames` in a loop, in 216 fixed colours, at the size of the
/// first. A side must be from 1 to 4,096 pixels.
///
/// ```
/// let frame = keyfold::envs::Frame::new(20, 20).circle([10.0, 10.0], 5.0, [204, 0, 0]);
/// assert!(keyfold::export::to_gif(&[frame])?.starts_with(b"GIF89a"));
/// # Ok::<(), keyfold::rl::Fault>(())
/// ```
pub fn to_gif(frames: &[Frame]) -> Result<Vec<u8>, Fault> {
    let &Frame { width, height, .. } = frames.first().ok_or("there are no frames")?;
    let canvas =
        Pixmap::new(width.into(), height.into()).filter(|_| width.max(height) <= LONGEST_SIDE);
    let mut canvas = canvas.ok_or(format!(
        "a frame is {width} by {height}, but each side must be from 1 to {LONGEST_SIDE}"
    ))?;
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

fn draw(frame: &Frame, canvas: &mut Pixmap) {
    canvas.fill(Color::WHITE);
    let through = |points: &[[f64; 2]]| {
        let mut path = PathBuilder::new();
        for (at, &[x, y]) in points.iter().enumerate() {
            if at == 0 {
                path.move_to(x as f32, y as f32)
            } else {
                path.line_to(x as f32, y as f32)
            }
        }
        path.finish()
    };
    for (shape, [red, green, blue]) in &frame.shapes {
        let outline = match shape {
            Shape::Polygon(corners) => through(corners),
            Shape::Circle([x, y], radius) => {
                PathBuilder::from_circle(*x as f32, *y as f32, *radius as f32)
            }
            Shape::Line(ends, thickness) => {
                let stroke = Stroke {
                    width: *thickness as f32,
                    line_cap: LineCap::Round,
                    ..Stroke::default()
                };
                through(ends).and_then(|line| line.stroke(&stroke, 1.0))
            }
            _ => None,
        };
        let mut paint = Paint::default();
        paint.set_color_rgba8(*red, *green, *blue, u8::MAX);
        if let Some(outline) = outline {
            canvas.fill_path(&outline, &paint, FillRule::Winding, Transform::identity(), None);
        }
    }
}
