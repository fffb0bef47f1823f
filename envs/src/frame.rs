/// Red, green and blue.
pub type Color = [u8; 3];

/// A picture of an environment: shapes on white, each drawn over the earlier ones. Points are
/// `[x, y]` in pixels, from the top left.
///
/// ```
/// # use keyfold_envs::Frame;
/// let frame = Frame::new(200, 100)
///     .line([0.0, 80.0], [200.0, 80.0], 2.0, [0, 0, 0])
///     .circle([50.0, 70.0], 10.0, [204, 51, 51]);
/// assert_eq!(frame.shapes.len(), 2);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Frame {
    /// In pixels.
    pub width: u16,
    /// In pixels.
    pub height: u16,
    /// How long to show the frame, in seconds. The default is 1/25.
    pub seconds: f64,
    /// What to draw, in order.
    pub shapes: Vec<(Shape, Color)>,
}

/// A part of a [`Frame`], as the method of that name takes it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Shape {
    /// The polygon's corners.
    Polygon(Vec<[f64; 2]>),
    /// The circle's centre and radius.
    Circle([f64; 2], f64),
    /// The line's ends and thickness.
    Line([[f64; 2]; 2], f64),
    /// Red, green and blue for each of the frame's pixels, row by row.
    Pixels(Vec<u8>),
}

impl Frame {
    /// A blank picture.
    pub fn new(width: u16, height: u16) -> Self {
        Self { width, height, seconds: 0.04, shapes: Vec::new() }
    }

    /// Sets how long the frame is shown.
    pub fn lasting(self, seconds: f64) -> Self {
        Self { seconds, ..self }
    }

    /// Adds a filled polygon.
    pub fn polygon(self, corners: impl IntoIterator<Item = [f64; 2]>, color: Color) -> Self {
        self.with(Shape::Polygon(corners.into_iter().collect()), color)
    }

    /// Adds a filled rectangle, given by its top left corner and its size.
    pub fn rectangle(self, [x, y]: [f64; 2], [width, height]: [f64; 2], color: Color) -> Self {
        self.polygon([[x, y], [x + width, y], [x + width, y + height], [x, y + height]], color)
    }

    /// Adds a filled circle.
    pub fn circle(self, centre: [f64; 2], radius: f64, color: Color) -> Self {
        self.with(Shape::Circle(centre, radius), color)
    }

    /// Adds a line that has round ends.
    pub fn line(self, from: [f64; 2], to: [f64; 2], thickness: f64, color: Color) -> Self {
        self.with(Shape::Line([from, to], thickness), color)
    }

    /// Covers the frame with an RGB image of the same size.
    pub fn pixels(self, rgb: Vec<u8>) -> Self {
        self.with(Shape::Pixels(rgb), [0; 3])
    }

    fn with(mut self, shape: Shape, color: Color) -> Self {
        self.shapes.push((shape, color));
        self
    }
}

/// The colours of the built-in environments.
pub(crate) mod ink {
    use super::Color;

    pub const DARK: Color = [51, 51, 51];
    pub const GREY: Color = [102, 102, 102];
    pub const PALE: Color = [204, 204, 204];
    pub const RED: Color = [204, 51, 51];
    pub const GREEN: Color = [51, 153, 102];
    pub const BLUE: Color = [51, 102, 204];
    pub const YELLOW: Color = [255, 204, 51];
    pub const ICE: Color = [204, 255, 255];
}
