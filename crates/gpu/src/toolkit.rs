//! Whether CUDA's compiler suits the driver and the card. Versions are `[major, minor]`.

/// CubeCL hands the driver PTX, which the driver cannot read if a newer NVRTC wrote it.
pub(crate) fn check_versions(driver: [i32; 2], nvrtc: [i32; 2]) -> Result<(), String> {
    let [ours, theirs] = [nvrtc, driver].map(|[major, minor]| format!("{major}.{minor}"));
    match nvrtc <= driver {
        true => Ok(()),
        false => Err(format!(
            "libnvrtc is from CUDA {ours}, but the driver runs only up to {theirs}; update the \
             driver, or point CUDA_PATH and LD_LIBRARY_PATH at a toolkit of {theirs} or older"
        )),
    }
}

/// CubeCL compiles for exactly the `card`'s architecture, such as 90 for `sm_90`, so NVRTC must
/// list it in `supported`.
pub(crate) fn check_architecture(
    card: i32,
    supported: &[i32],
    [major, minor]: [i32; 2],
) -> Result<(), String> {
    // If NVRTC lists nothing, the first kernel will show whether it can compile for the card.
    let Some(&oldest) = supported.iter().min() else { return Ok(()) };
    if supported.contains(&card) {
        return Ok(());
    }
    let remedy = if card < oldest { "an older" } else { "a newer" };
    let listed: Vec<String> = supported.iter().map(|it| format!("sm_{it}")).collect();
    Err(format!(
        "the GPU is sm_{card}, but libnvrtc from CUDA {major}.{minor} compiles only for {}; point \
         CUDA_PATH and LD_LIBRARY_PATH at {remedy} toolkit",
        listed.join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compiler_newer_than_the_driver_is_refused_with_both_versions() {
        let refusal = check_versions([12, 4], [12, 8]).unwrap_err();
        assert!(refusal.contains("from CUDA 12.8") && refusal.contains("only up to 12.4"));
        assert_eq!(check_versions([13, 0], [12, 8]), Ok(()));
        assert_eq!(check_versions([13, 0], [13, 0]), Ok(()));
    }

    #[test]
    fn a_card_that_the_compiler_does_not_know_is_refused_with_the_toolkit_to_get() {
        let too_old = check_architecture(70, &[75, 90, 120], [13, 2]).unwrap_err();
        assert!(too_old.starts_with("the GPU is sm_70, but libnvrtc from CUDA 13.2"));
        assert!(too_old.ends_with("an older toolkit"));
        let too_new = check_architecture(120, &[50, 70, 90], [12, 4]).unwrap_err();
        assert!(too_new.contains("sm_50, sm_70, sm_90;") && too_new.ends_with("a newer toolkit"));
        assert_eq!(check_architecture(90, &[75, 90, 120], [13, 2]), Ok(()));
    }
}
