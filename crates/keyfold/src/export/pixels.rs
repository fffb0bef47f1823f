use keyfold_envs::{Frame, Shape};
use keyfold_rl::Fault;
use tiny_skia::{Color, FillRule, LineCap, Paint, PathBuilder, Pixmap, Stroke, Transform};

const LONGEST_SIDE: u16 = 4096;

/// Red, green and blue for each pixel of `frame`, row by row. A side must be from 1 to 4,096
/// pixels.
///
/// ```
/// assert_eq!(keyfold::export::to_pixels(&keyfold::envs::Frame::new(2, 1))?, [255; 6]);
/// # Ok::<(), keyfold::rl::Fault>(())
/// ```
pub fn to_pixels(frame: &Frame) -> Result<Vec<u8>, Fault> {
    let mut canvas = canvas_for(frame)?;
    draw(frame, &mut canvas);
    Ok(canvas
        .pixels()
        .iter()
        .flat_map(|pixel| [pixel.red(), pixel.green(), pixel.blue()])
        .collect())
}

pub(super) fn canvas_for(&Frame { width, height, .. }: &Frame) -> Result<Pixmap, Fault> {
    let fits = width.max(height) <= LONGEST_SIDE;
    let canvas = fits.then(|| Pixmap::new(width.into(), height.into())).flatten();
    let problem =
        format!("a frame is {width} by {height}, but each side must be from 1 to {LONGEST_SIDE}");
    Ok(canvas.ok_or(problem)?)
}

pub(super) fn draw(frame: &Frame, canvas: &mut Pixmap) {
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
            Shape::Pixels(rgb) => {
                let pixels = canvas.data_mut().chunks_exact_mut(4).zip(rgb.chunks_exact(3));
                pixels.for_each(|(pixel, rgb)| pixel[..3].copy_from_slice(rgb));
                None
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
