//! TensorBoard's file format: records that each hold an `Event` message.

use prost::Message;

#[derive(Message)]
struct Event {
    #[prost(double, tag = 1)]
    wall_time: f64,
    #[prost(uint64, tag = 2)]
    step: u64,
    #[prost(string, optional, tag = 3)]
    file_version: Option<String>,
    #[prost(message, optional, tag = 5)]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = 1)]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = 1)]
    tag: String,
    #[prost(float, optional, tag = 2)]
    simple_value: Option<f32>,
}

/// The record that a file starts with.
pub(super) fn header(wall_time: f64) -> Vec<u8> {
    record(&Event { wall_time, step: 0, file_version: Some("brain.Event:2".into()), summary: None })
}

pub(super) fn scalars<'a>(
    wall_time: f64,
    step: u64,
    values: impl Iterator<Item = (&'a str, f64)>,
) -> Vec<u8> {
    let values =
        values.map(|(tag, value)| Scalar { tag: tag.into(), simple_value: Some(value as f32) });
    record(&Event {
        wall_time,
        step,
        file_version: None,
        summary: Some(Summary { values: values.collect() }),
    })
}

/// The length and then the message, each followed by its masked checksum.
fn record(event: &Event) -> Vec<u8> {
    let message = event.encode_to_vec();
    let checked = |bytes: &[u8]| {
        let checksum = crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8);
        [bytes, &checksum.to_le_bytes()].concat()
    };
    [checked(&(message.len() as u64).to_le_bytes()), checked(&message)].concat()
}
