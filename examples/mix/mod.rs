/// Scrambles a number, one to one, so that any PE can make any PE's random data again.
pub fn mix(x: usize) -> usize {
    let x = x.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    x ^ x >> 29
}
