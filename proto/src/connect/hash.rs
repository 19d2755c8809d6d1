//! The hash from which socket and service names are derived.

/// Returns the 64-bit FNV-1a hash of `bytes`.
///
/// Every build must derive the same address for a home, which the standard library's hasher does
/// not guarantee.
pub fn hash_fnv1a(bytes: &[u8]) -> u64 {
    const OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
    const PRIME: u64 = 0x100_0000_01b3;
    bytes.iter().fold(OFFSET_BASIS, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(PRIME))
}
