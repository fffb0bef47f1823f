//! `--device`, `keyfold devices`, and a GPU's failures as messages.

use std::panic;

use keyfold_array::{Device, device_name, devices};
use keyfold_rl::Fault;

use crate::report::table;

#[derive(clap::Args)]
pub(super) struct DeviceArgument {
    /// Compute on cpu, cuda, cuda:1 or wgpu [default: cpu, but a run trains again where it last
    /// did]
    #[arg(long, value_parser = usable)]
    pub device: Option<Device>,
}

fn usable(text: &str) -> Result<Device, Fault> {
    let device = text.parse()?;
    device_name(device).map(|_| device).map_err(|error| error.problem.into())
}

/// A table of the devices that work, and of the reason why each other kind does not.
pub(super) fn list() -> String {
    let mut all = devices();
    all.extend(
        [Device::Cuda(0), Device::Wgpu(0)]
            .into_iter()
            .filter(|&device| device_name(device).is_err()),
    );
    let row = |device: Device| {
        vec![
            device.to_string(),
            device_name(device).unwrap_or_else(|error| format!("not available: {}", error.problem)),
        ]
    };
    table(&all.into_iter().map(row).collect::<Vec<_>>())
}

/// Keeps a GPU's panics off the screen, since each is caught and shown as one message.
pub(super) fn quieten() {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let file = info.location().map_or("", |location| location.file());
        let is_the_drivers = ["cubecl-", "wgpu-", "cudarc-"].iter().any(|name| file.contains(name));
        let device = info
            .payload_as_str()
            .and_then(|message| message.split_once(": ")?.0.parse::<Device>().ok());
        if !is_the_drivers && device.is_none() {
            usual(info);
        }
    }));
}
