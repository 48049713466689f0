#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // In KiB. The copies that large replies leave as they grow would otherwise add up to twice `buffer_bytes`.
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, 3 << 10);
    sitewarden::cli::main()
}
