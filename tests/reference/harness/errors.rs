//! The kinds of error that the cases name, going by keyfold's messages.

/// What the harness says where Rust's types would refuse the call, as for a negative length.
pub const UNCALLABLE: &str = "the parameter's type cannot hold the integer";

/// The first kind that has a phrase of a message is its kind.
const KINDS: [(&str, &[&str]); 5] = [
    ("dtype", &["must be integers", "is not a type that it takes", "only floats have gradients"]),
    ("index", &["\nindex: "]),
    ("axis", &["is out of range for shape", "name an axis of", "are not all the axes"]),
    ("value", &["there are no", "there is no", "which holds", "exponent", "without replacement"]),
    (
        "shape",
        &["shape", "sizes differ", "do not broadcast", "no matrix", "float scalar", "as many"],
    ),
];

/// That of a panic with this `text`, unless it is the harness's own.
pub fn kind_of(text: &str) -> Option<&'static str> {
    let is_own = ["internal error", "called `", "index out of bounds", "assertion"];
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    KINDS.iter().find(|kind| has(kind.1) && !has(&is_own)).map(|kind| kind.0)
}
