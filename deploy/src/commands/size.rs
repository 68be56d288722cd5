//! Sizes on the command line.

/// Every unit is a power of 1024, as in the `RANKWIRE_` variables.
pub fn parse(text: &str) -> Result<u64, &'static str> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text);
    bytes.map_err(|_| "a size is written like 8, 64KiB or 4G")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_unit_means_the_same_however_it_is_spelt() {
        assert_eq!(["4M", "4MB", "4MiB", "4 mib"].map(super::parse), [Ok(4 << 20); 4]);
    }
}
