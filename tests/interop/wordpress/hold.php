<?php
// A must-use plugin that logs the route of each REST write that has run, and can hold one in mid-flight.
// While the file `hold` has "MOMENT ROUTE", a write to that route makes the file `held` and waits.

function hold_at(string $moment, WP_REST_Request $request): bool
{
    $folder = dirname(ABSPATH);
    $is_wanted = fn (): bool => @file_get_contents("$folder/hold") === "$moment {$request->get_route()}";
    if ($request->get_method() === 'GET' || !$is_wanted()) {
        return false;
    }
    ignore_user_abort(true);
    touch("$folder/held");
    for ($waits = 0; $waits < 3000 && $is_wanted(); $waits++) {
        usleep(20_000);
    }
    return true;
}

add_filter('rest_request_before_callbacks', function ($response, array $handler, WP_REST_Request $request) {
    hold_at('before_storing', $request);
    if (hold_at('before_dying', $request)) {
        exit;
    }
    return $response;
}, 10, 3);

add_filter('rest_request_after_callbacks', function ($response, array $handler, WP_REST_Request $request) {
    if ($request->get_method() !== 'GET') {
        file_put_contents(dirname(ABSPATH) . '/writes.log', $request->get_route() . "\n", FILE_APPEND);
    }
    hold_at('after_storing', $request);
    return $response;
}, 10, 3);
