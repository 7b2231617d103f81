//! `tools/make_jpeg_cases.py` wrote the files, and recorded what TensorFlow 2.22 makes of them.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tensorkiln_error::{ErrorKind, Result};
use tensorkiln_graph::Attrs;
use tensorkiln_host::Host;
use tensorkiln_limits::{Budget, Limits};
use tensorkiln_tensor::{ByteString, Tensor};

use crate::{assert_fails, run_within};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/jpeg").join(name)
}

fn decode(op: &str, attrs: Attrs, file: &[u8], crop: &[i32], budget: &Budget) -> Result<Tensor> {
    let mut inputs = vec![Tensor::scalar(ByteString::from(file)).into()];
    inputs.extend((!crop.is_empty()).then(|| Tensor::vector(crop.to_vec()).into()));
    run_within(budget, &Host::default(), op, attrs, inputs)?.remove(0).into_tensor()
}

fn with_setting(attrs: Attrs, setting: &str) -> Attrs {
    match setting.split_once('=').unwrap() {
        (name @ "dct_method", value) => attrs.with(name, value),
        (name @ "acceptable_fraction", value) => attrs.with(name, value.parse::<f32>().unwrap()),
        (name, value @ ("True" | "False")) => attrs.with(name, value == "True"),
        (name, value) => attrs.with(name, value.parse::<i64>().unwrap()),
    }
}

#[test]
fn the_pixels_are_tensorflows() {
    let cases = fs::read_to_string(fixture("cases.tsv")).unwrap();
    let difference = |line: &str| {
        let (name, length, op, settings, crop, expected) = line.split('\t').collect_tuple().unwrap();
        let file = &fs::read(fixture(name)).unwrap()[..length.parse().unwrap()];
        let attrs = settings.split_whitespace().fold(Attrs::new(), with_setting);
        let crop = crop.split_whitespace().map(|number| number.parse().unwrap()).collect_vec();
        let actual = decode(op, attrs, file, &crop, Budget::UNLIMITED).map(|image| {
            let mut checksum = flate2::Crc::new();
            checksum.update(image.as_bytes().unwrap());
            format!("{:?} {:08x}", image.dims(), checksum.sum())
        });
        (actual.as_deref().unwrap_or("error") != expected).then(|| format!("{line}\tbut {actual:?}"))
    };
    let differences = cases.lines().filter_map(difference).collect_vec();
    assert!(cases.lines().count() > 500);
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
}

#[test]
fn a_damaged_file_gives_pixels_or_an_error() {
    let names = fs::read_dir(fixture("")).unwrap().map(|entry| entry.unwrap().path()).sorted();
    let (mut random, mut decoded) = (fastrand::Rng::with_seed(1), 0);
    let limits = Limits { max_memory: Some(100_000), ..Limits::default() };
    for path in names.filter(|path| path.extension().unwrap() == "jpg") {
        let sound = fs::read(path).unwrap();
        for _ in 0..40 {
            let mut file = sound[..random.usize(100..2 * sound.len()).min(sound.len())].to_vec();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(3..file.len());
                file[at] = [random.u8(..), random.u8(..4), 0xff, file[at] ^ 0x10][random.usize(..4)];
            }
            let attrs = Attrs::new().with("ratio", 1i64 << random.u8(..4)).with("acceptable_fraction", 0f32);
            let attrs = attrs.with("try_recover_truncated", random.bool());
            let attrs = attrs.with("dct_method", ["INTEGER_FAST", "INTEGER_ACCURATE"][random.usize(..2)]);
            let crop = [0..4, 0..20, 1..4, 1..4].map(|range| random.i32(range));
            let (op, crop) =
                if random.bool() { ("DecodeJpeg", &[][..]) } else { ("DecodeAndCropJpeg", &crop[..]) };
            match decode(op, attrs, &file, crop, &Budget::default().within(&limits)) {
                Ok(_) => decoded += 1,
                Err(error) => assert_ne!(error.kind(), ErrorKind::Internal, "{error}"),
            }
        }
    }
    assert!(decoded > 200, "only {decoded} got past the headers");
}

/// TensorFlow never returns from this.
#[test]
fn a_file_that_ends_in_half_a_marker_is_recovered() {
    let (file, recovering) =
        (fs::read(fixture("2x2.jpg")).unwrap(), Attrs::new().with("try_recover_truncated", true));
    let whole = decode("DecodeJpeg", Attrs::new(), &file, &[], Budget::UNLIMITED).unwrap();
    let padded = [&file[..file.len() - 2], &[0; 16], &[0xff]].concat();
    assert_eq!(decode("DecodeJpeg", recovering, &padded, &[], Budget::UNLIMITED), Ok(whole));
}

#[test]
fn what_cannot_be_decoded_is_named() {
    let file = fs::read(fixture("grey_progressive.jpg")).unwrap();
    let plain = |file: &[u8]| decode("DecodeJpeg", Attrs::new(), file, &[], Budget::UNLIMITED);
    let frame = memchr::memmem::find(&file, b"\xff\xc2").unwrap();
    let edited = |at: usize, bytes: &[u8]| [&file[..at], bytes, &file[at + bytes.len()..]].concat();
    assert_fails(plain(&edited(frame + 1, &[0xca])), "arithmetic-coded");
    assert_fails(plain(&edited(frame + 4, &[12])), "12 bits");
    assert_fails(plain(&edited(frame + 5, &[0xf0, 0, 0xf0, 0])), "over the limit");
    assert_fails(plain(&file[..file.len() - 20]), "cut short");

    let (body, end) = file.split_at(file.len() - 2);
    let empty_scan = &file[memchr::memmem::rfind(&file, b"\xff\xda").unwrap()..][..10];
    assert_fails(plain(&[body, &empty_scan.repeat(1000), end].concat()), "1000 scans");
}
